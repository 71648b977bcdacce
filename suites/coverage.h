// Makes sure that a pass covers all that the user named.
#ifndef LOCKSTEP_SUITES_COVERAGE_H_
#define LOCKSTEP_SUITES_COVERAGE_H_

#include <functional>

#include "suites/check_options.h"

namespace lockstep {

// How one of the checks tells what a case stands for.
struct Coverage {
  std::function<bool(const CaseResult&, const std::string& suite)> of_suite;
  std::function<bool(const CaseResult&, const Context&)> of_context;
};

// A named suite, block size or context, or a pair of them, may not be left out: if all its cases
// were, they become undecided. One that has no case at all gets an undecided one.
void DemandWhatWasNamed(const CheckOptions& options, const Coverage& coverage,
                        std::vector<CaseResult>& cases);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_COVERAGE_H_
