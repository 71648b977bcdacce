// What the draft head gives.

#ifndef LOCKSTEP_MODEL_DRAFT_H_
#define LOCKSTEP_MODEL_DRAFT_H_

#include <cstdint>
#include <vector>

namespace lockstep {

// The guesses for the tokens that follow a lead.
struct Draft {
  std::vector<int32_t> tokens;
  // For each guess, the estimated chance that it is accepted if those before it are.
  std::vector<float> confidence;
  std::vector<float> logits;  // A row for each guess.
};

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_DRAFT_H_
