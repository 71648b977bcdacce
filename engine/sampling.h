// Choosing a token from logits, the same one on every machine.
#ifndef LOCKSTEP_ENGINE_SAMPLING_H_
#define LOCKSTEP_ENGINE_SAMPLING_H_

#include <cstdint>
#include <span>

namespace lockstep {

struct Sampling {
  double temperature = 0;  // Up to 100. 0 takes the highest logit, and of equal ones the first.
  int64_t top_k = 0;       // Only this many of the likeliest tokens; 0 is all.
  double top_p = 1;        // Of those, the fewest that have this share of their probability.
  uint64_t seed = 0;
};

// Throws an InputError for a value out of range.
void CheckSampling(const Sampling& sampling);

// The token for `position`. The draw depends on the seed and the position, and on no earlier draw,
// so a text goes on alike from wherever it is taken up. Throws an InputError for a NaN or +inf.
int32_t ChooseToken(std::span<const float> logits, const Sampling& sampling, int64_t position);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SAMPLING_H_
