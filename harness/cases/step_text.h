// Describes the steps of a case in words, for messages.

#ifndef LOCKSTEP_HARNESS_CASES_STEP_TEXT_H_
#define LOCKSTEP_HARNESS_CASES_STEP_TEXT_H_

#include <string>

#include "harness/cases/case.h"

namespace lockstep {

// "a prompt of 300 tokens", in a few words. It does not tell of a batch.
std::string StepText(const Step& step, const TokenStream& stream);

// "in a block of 127 that starts at the odd position 255, after a restore", for the step at
// `index`, which finds its sequence at `position`.
std::string StepCircumstances(const Case& c, size_t index, int64_t position);

// What is special about that step, to begin a sentence with: "after a restore, ". Often nothing.
std::string StepTrigger(const Case& c, size_t index, int64_t position);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_STEP_TEXT_H_
