// Cuts an external engine's failing case down, in the process that it already has.
#ifndef LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_
#define LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_

#include "suites/outside/session.h"

namespace lockstep {

// Returns the smallest case that it finds within a fixed amount of work, and adds that to
// `failure`. A case that restarts the engine stays as it is. `run` runs a case.
Case ShrinkOutside(const Case& c, const Config& config, const std::set<std::string>& can,
                   const std::function<CaseResult(const Case&)>& run, CaseResult& failure);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_
