// Cuts an external engine's failing case down, with few restarts.
#ifndef LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_
#define LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_

#include "suites/outside/session.h"

namespace lockstep {

using RunOutside = std::function<CaseResult(const Case&)>;

// Returns the smallest case that it finds within a fixed amount of work and that fails in a new
// process too, and adds that to `failure`. A case that restarts the engine stays as it is.
Case ShrinkOutside(const Case& c, const Config& config, const std::set<std::string>& can,
                   const RunOutside& run, const RunOutside& run_in_new_process,
                   CaseResult& failure);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_SHRINK_H_
