// Snapshots that an engine must refuse.
#ifndef LOCKSTEP_HARNESS_CASES_TAMPERING_H_
#define LOCKSTEP_HARNESS_CASES_TAMPERING_H_

#include "harness/subject/subject.h"

namespace lockstep {

// Flips a bit shortly before the end, so that a reader that works as it goes has done its harm.
void WriteDamagedCopy(const Path& snapshot, const Path& copy);

// A copy of the checkpoint, in the new folder `folder`, with one value of one expert changed.
Model TwinOf(const Model& model, const Path& folder);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_TAMPERING_H_
