// Takes a subject through a case.
#ifndef LOCKSTEP_SUITES_RUN_CASE_H_
#define LOCKSTEP_SUITES_RUN_CASE_H_

#include <functional>

#include "suites/judge.h"

namespace lockstep {

inline constexpr std::string_view kOutOfTime = "no time for it within --minutes";

// A result for a case that has not run.
CaseResult Skipped(const Case& c, std::string_view reason);

// Compares every logit that the line decides, and the state after each run of feeds and after each
// restore. Stops at the first mismatch or refusal. `judge` must know c.Length() tokens. If `go_on`
// says no before a step, the case is skipped.
CaseResult RunCase(const Config& config, const Case& c, const SubjectMaker& make_subject,
                   const Judge& judge, const std::function<bool()>& go_on);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_RUN_CASE_H_
