// Rows of which only some logits are known, which is all that servers give.

#ifndef LOCKSTEP_HARNESS_PROTOCOL_NAMED_LOGITS_H_
#define LOCKSTEP_HARNESS_PROTOCOL_NAMED_LOGITS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

inline constexpr int64_t kMostNamedLogits = 256;

// As many ids as may be named, from all over the vocabulary.
std::vector<int32_t> SampleOfIds(int64_t vocab);
// The entries of those ids in each row, or all of them if there are no ids.
std::vector<float> SelectLogits(std::span<const float> rows, int64_t vocab,
                                std::span<const int32_t> ids);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_NAMED_LOGITS_H_
