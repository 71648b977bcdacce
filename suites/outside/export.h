// Writes the probes out, for an engine's own test suite.
#ifndef LOCKSTEP_SUITES_OUTSIDE_EXPORT_H_
#define LOCKSTEP_SUITES_OUTSIDE_EXPORT_H_

#include "suites/outside/case_groups.h"

namespace lockstep {

// Fills `folder` with the checkpoints, a JSON file for each probe, and a page on how to use them.
// Says each step as it begins, and returns the number of probes.
int64_t ExportProbes(const OutsideSettings& settings, const Path& folder,
                     const std::function<void(const std::string&)>& say);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_EXPORT_H_
