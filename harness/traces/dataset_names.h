// Finds datasets that a comparison would miss because their names are wrong.
#ifndef LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_
#define LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_

#include <set>
#include <string>
#include <vector>

#include "golden/trace.h"

namespace lockstep {

// Those of every stage of every layer.
std::set<std::string> StageNames(const Config& config);

// Says of each of the `wanted` names that `trace` should have and lacks, which name is nearest.
// It should have one if it has an unknown name that is nearly the same. It should have the logits
// if they are `demanded`, or if it has any unknown name outside a group.
std::vector<std::string> MissingDatasets(const Trace& trace, const std::set<std::string>& wanted,
                                         bool logits_demanded);

// The datasets whose names lockstep does not know.
std::vector<std::string> UnknownDatasets(const Trace& trace);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_
