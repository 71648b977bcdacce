// Which cases a check of lockstep's own engine runs, what each is compared with, and in what order.
#ifndef LOCKSTEP_SUITES_OWN_PLAN_H_
#define LOCKSTEP_SUITES_OWN_PLAN_H_

#include <map>

#include "harness/cases/workload.h"
#include "suites/check_options.h"

namespace lockstep {

// It depends on the options and on the model's size, and never on a clock.
class CheckPlan {
 public:
  // Throws an InputError for options that the model cannot meet.
  CheckPlan(const Model& model, const CheckOptions& options);

  // In the order of the report.
  const std::vector<Case>& cases() const { return cases_; }
  // Where in cases() the one to run as the n-th is. Numbers past its end stay as they are.
  size_t IndexAt(size_t n) const { return n < order_.size() ? order_[n] : n; }
  // Past the end of cases() come further random ones.
  Case CaseAt(size_t n) const;
  // Whether those are wanted: the random suite, if it is named, goes on until a deadline.
  bool IsEndless() const;
  // For a search for the first failure: the cheapest case first, and random ones last.
  void OrderForSearch();

  // The tokens of each stream that are worth computing side by side, before any case runs.
  std::map<TokenStream, int64_t> LengthsToComputeAhead() const;
  // The most tokens that the long prefill feeds at once.
  int64_t LongPrefillBlock() const;

  const std::vector<std::string>& suites() const { return suites_; }
  const Workload& workload() const { return workload_; }
  const std::vector<std::string>& notes() const { return notes_; }
  const std::vector<std::string>& limits() const { return limits_; }
  // What it will run, in one line.
  std::string Text() const;
  double Seconds(const Speeds& speeds) const;

 private:
  void ChooseScopes();
  void FitStreams(double seconds);
  void AddCases(const Scope& scope, std::vector<Case> cases, std::string_view suite);
  void AddCasesForWhatWasNamed();
  // The suites and contexts alternate, each with its cheapest case first.
  std::vector<size_t> FairOrder() const;
  std::set<size_t> RequiredCases(const std::vector<size_t>& order) const;
  void FitBudget();
  void AddLongPrefillCases();
  // The cases of fed streams come last, as the long prefill reaches them.
  void FollowTheLongPrefill();
  double ReferenceWork(const TokenStream& stream, int64_t from, int64_t to) const;
  double EngineWork(const Case& c) const;

  const Model& model_;
  const CheckOptions& options_;
  std::vector<std::string> suites_;
  Workload workload_;
  double budget_seconds_;
  double long_prefill_work_ = 0;
  std::vector<Scope> scopes_;
  std::vector<std::string> notes_, limits_;
  std::vector<Case> cases_;
  std::vector<size_t> order_;
  std::map<TokenStream, int64_t> reference_lengths_;
  // Likewise of the other texts that a stream's cases have.
  std::map<std::pair<TokenStream, int64_t>, int64_t> other_lengths_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OWN_PLAN_H_
