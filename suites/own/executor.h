// Runs a schedule's cases, each against the best judge that there is time for.
#ifndef LOCKSTEP_SUITES_OWN_EXECUTOR_H_
#define LOCKSTEP_SUITES_OWN_EXECUTOR_H_

#include <map>
#include <optional>

#include "base/supervisor.h"
#include "harness/cases/long_prefill.h"
#include "suites/own/plan.h"

namespace lockstep {

// It keeps the reference's answers, so it can examine one subject after another at no more cost.
class PlanExecutor {
 public:
  // Is given each case with its place in the schedule's list, and says whether to go on.
  using Listener = std::function<bool(size_t index, const Case&, const CaseResult&)>;

  PlanExecutor(const Model& model, const CheckPlan& schedule, const CheckOptions& options);

  // Runs the reference along the shared lines and the cheap ones, side by side.
  void ComputeAhead();

  // In a child process. With `once_per_suite`, a suite that has failed skips its other cases.
  void Execute(const SubjectMaker& make_subject, const Listener& listener,
               bool once_per_suite = false);

 private:
  struct SharedStream {
    int64_t cases_left = 0;
    std::optional<ReferenceComparison> comparison;
  };

  // All of these run in the child.
  CaseResult RunOrSkip(const RunContext& context, const Case& c);
  CaseResult RunOnOwnModel(const RunContext& context, const Case& c) const;
  std::optional<CaseResult> AdvanceThePass(const RunContext& context, const Case& c);
  CaseResult RunOnStream(const RunContext& context, const Case& c);
  CaseResult RunWith(const RunContext& context, const Case& c, ExactComparison& comparison);
  StartState StartOf(const TokenStream& stream) const;

  const Model& model_;
  const CheckPlan& schedule_;
  const CheckOptions& options_;
  Pace pace_;
  std::map<TokenStream, SharedStream> streams_;
  std::array<double, 2> learning_seconds_{};  // On lines that are not fed, and on those that are.
  std::optional<LongPrefill> long_prefill_;
  bool pass_is_lost_ = false;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OWN_EXECUTOR_H_
