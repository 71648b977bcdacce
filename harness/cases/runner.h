// Takes a subject through a case.
#ifndef LOCKSTEP_HARNESS_CASES_RUNNER_H_
#define LOCKSTEP_HARNESS_CASES_RUNNER_H_

#include <functional>
#include <string>
#include <string_view>

#include "base/supervisor.h"
#include "harness/cases/case.h"
#include "harness/cases/exact_comparison.h"

namespace lockstep {

inline constexpr std::string_view kOutOfTime = "no time for it within --minutes";

// Is told what comes next, and says whether there is time left for it.
using GoOn = std::function<bool(const std::string& doing)>;

// What a case runs on.
struct RunContext {
  const Model& model;
  const SubjectMaker& make_subject;
  Path scratch;  // A folder for its files.
  GoOn go_on;
};

// A result for a case that has not run.
CaseResult Skipped(const Case& c, std::string_view reason);
CaseResult Failed(const Case& c, std::string_view cause);

// What a child process made of the case.
CaseResult ResultOf(const Case& c, const JobOutcome& outcome);

// Compares every logit that the line decides, and the state after each run of feeds and after each
// restore. Stops at the first mismatch or refusal. `judge` must know c.Length() tokens.
//
// To `locate` is slower: it also compares the state after every step, and every stage of every
// feed.
CaseResult RunCase(const RunContext& context, const Case& c, const Judge& judge,
                   bool locate = false);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_RUNNER_H_
