// The three ways to judge an engine whose bits are its own.
#ifndef LOCKSTEP_SUITES_OUTSIDE_ASSESSORS_H_
#define LOCKSTEP_SUITES_OUTSIDE_ASSESSORS_H_

#include <memory>

#include "suites/outside/case_groups.h"
#include "suites/probes/probe.h"

namespace lockstep {

// Against lockstep's engine, within the probe's tolerances.
std::unique_ptr<Assessor> ProbeAssessor(Probe probe, const Model& model, const Knobs& knobs);

// Against the engine itself: a position that a case comes to again must have the same bits.
// With `of_reference`, those of the reference instead.
std::unique_ptr<Assessor> BitsAssessor(const Model& model, int64_t length, bool of_reference);

// Against lockstep's engine, beside the distance that leaving out all rounding makes.
std::unique_ptr<Assessor> NoiseAssessor(const Model& model, const Knobs& knobs, int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_ASSESSORS_H_
