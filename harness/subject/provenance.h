// Fills in what a report says of its build, its machine and its model.
#ifndef LOCKSTEP_HARNESS_SUBJECT_PROVENANCE_H_
#define LOCKSTEP_HARNESS_SUBJECT_PROVENANCE_H_

#include "harness/subject/subject.h"
#include "reports/provenance.h"

namespace lockstep {

// The instruction set, or else the back end, and the threads that these knobs come to here.
std::string IsaOf(const Knobs& knobs);
int64_t ThreadsOf(const Knobs& knobs);

// For lockstep's engine.
void Stamp(Provenance& provenance, const Model& model, const Knobs& knobs);
// For another, of which only the variables that it was given are known.
void Stamp(Provenance& provenance, const Model& model, const Environment& environment);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_SUBJECT_PROVENANCE_H_
