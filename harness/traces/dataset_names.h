// Finds datasets that a comparison would miss because their names are wrong.
#ifndef LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_
#define LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_

#include <string>
#include <vector>

#include "golden/trace.h"

namespace lockstep {

// An unknown name may be a wrong name for a dataset that the trace lacks. These say, a line for
// each, which datasets may have been missed so and which name is nearest, the likeliest first.

// If `trace` has an unknown name that `other` does not, it must have the logits and every stage of
// `other`. In any case it must have the logits if `other` does.
std::vector<std::string> MissingDatasets(const Trace& trace, const Trace& other);
// If `trace` has an unknown name, it must have the logits, every stage of the layer whose number is
// in that name, and any stage whose name is nearly the same.
std::vector<std::string> MissingDatasets(const Trace& trace, const Config& config);

// The datasets whose names lockstep does not know.
std::vector<std::string> UnknownDatasets(const Trace& trace);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_DATASET_NAMES_H_
