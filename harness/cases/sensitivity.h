// Finds weights on which a wrong engine would give the right logits.
#ifndef LOCKSTEP_HARNESS_CASES_SENSITIVITY_H_
#define LOCKSTEP_HARNESS_CASES_SENSITIVITY_H_

#include <string>

#include "harness/subject/subject.h"

namespace lockstep {

// Why comparing logits on this model would prove nothing, as when its weights are all zero. Empty
// if they depend on the last token and on those before it. It runs lockstep's engine on the CPU for
// a few tokens.
std::string WhyLogitsProveNothing(const Model& model, const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_SENSITIVITY_H_
