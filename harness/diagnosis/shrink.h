// Cuts a failing case down to the fewest steps, tokens and knobs that still fail.
#ifndef LOCKSTEP_HARNESS_DIAGNOSIS_SHRINK_H_
#define LOCKSTEP_HARNESS_DIAGNOSIS_SHRINK_H_

#include <functional>

#include "harness/cases/case.h"

namespace lockstep {

// `fails` is given only valid cases, and says no once time has run out. No single change that this
// tries makes the result any smaller.
Case Shrink(Case failing, const Config& config, const std::function<bool(const Case&)>& fails);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_DIAGNOSIS_SHRINK_H_
