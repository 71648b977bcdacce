// Runs the cases of a plan in a child process, each with the comparison that the plan chose.
#ifndef LOCKSTEP_SUITES_OWN_EXECUTOR_H_
#define LOCKSTEP_SUITES_OWN_EXECUTOR_H_

#include "base/stopwatch.h"
#include "harness/cases/long_prefill.h"
#include "suites/own/plan.h"

namespace lockstep {

// It keeps the reference's results, so it can test one subject after another at no more cost.
class PlanExecutor {
 public:
  // Is given each case with its place in the plan's list, and says whether to go on.
  using Listener = std::function<bool(size_t index, const Case&, const CaseResult&)>;

  // The time until the deadline counts from `clock`. All four must outlive it.
  PlanExecutor(const Model& model, const CheckPlan& plan, const CheckOptions& options,
               const Stopwatch& clock);

  // Runs the reference over the shared streams and the cheap ones, side by side.
  void ComputeAhead();
  // With `once_per_suite`, a suite that has failed skips its other cases.
  void Execute(const SubjectMaker& make_subject, const Listener& listener,
               bool once_per_suite = false);

 private:
  struct SharedStream {
    int64_t cases_left = 0;
    std::optional<ReferenceComparison> reference;
  };

  bool HasTime() const { return options_.HasTime(clock_.seconds()); }
  // All of these run in the child.
  CaseResult Run(const RunContext& context, const Case& c);
  CaseResult RunOnOwnModel(const RunContext& context, const Case& c) const;
  std::optional<CaseResult> AdvanceLongPrefill(const RunContext& context, const Case& c);
  CaseResult RunOnStream(const RunContext& context, const Case& c);
  CaseResult RunWith(const RunContext& context, const Case& c, ExactComparison& comparison);
  StartState StartOf(const TokenStream& stream) const;

  const Model& model_;
  const CheckPlan& plan_;
  const CheckOptions& options_;
  const Stopwatch& clock_;
  std::map<TokenStream, SharedStream> streams_;
  std::optional<LongPrefill> long_prefill_;
  std::string why_prefill_ended_;  // Empty while it can go on.
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OWN_EXECUTOR_H_
