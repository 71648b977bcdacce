// Which cases a check runs, and in what order, given its time.
#ifndef LOCKSTEP_SUITES_OWN_PLAN_H_
#define LOCKSTEP_SUITES_OWN_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "harness/cases/workload.h"
#include "suites/check_options.h"

namespace lockstep {

// Of the time allowed: what the reference is given for the lines that whole contexts share, and for
// the other lines.
inline constexpr double kSharedLinesShare = 0.45;
inline constexpr double kOtherLinesShare = 0.2;

class CheckPlan {
 public:
  // Starts the clock. Throws an InputError for options that the model cannot meet.
  CheckPlan(const Model& model, const SubjectMaker& make_subject, const CheckOptions& options);

  // In the order of the report.
  const std::vector<Case>& cases() const { return cases_; }
  // Where in cases() the one to run at this turn is. Turns past its end keep their number.
  size_t IndexAt(size_t turn) const { return turn < order_.size() ? order_[turn] : turn; }
  Case CaseAt(size_t turn) const;
  // Whether to go past the end of cases(): the random suite can use all the time that there is.
  bool HasTimeForMore() const;
  // For a search for the first failure: no time limit, the cheapest case first, random ones last.
  void OrderForSearch();

  bool IsShared(const Case& c) const;
  const std::vector<std::string>& suites() const { return suites_; }
  const Pace& pace() const { return pace_; }
  double seconds() const { return stopwatch_.seconds(); }
  double allowed_seconds() const { return allowed_seconds_; }
  double SecondsLeft() const { return allowed_seconds_ - seconds(); }

  // What was asked for, and what had to be done otherwise.
  void Describe(CheckReport& report) const;

 private:
  void ChooseScopes(const Model& model);
  void FitLines(double seconds);
  void AddOnePassCases();
  // The suites and contexts take turns, each with its cheapest case first.
  void TakeTurns();
  // Those of fed lines come last, as the one pass reaches them.
  void FollowTheOnePass();

  const CheckOptions& options_;
  std::vector<std::string> suites_;
  Stopwatch stopwatch_;
  Pace pace_;
  double allowed_seconds_;
  double pass_seconds_ = 0;
  std::vector<Scope> scopes_;
  std::vector<std::string> notes_;
  std::vector<Case> cases_;
  std::vector<size_t> order_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OWN_PLAN_H_
