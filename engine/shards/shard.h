// A run of the routed experts of every layer, in a back end.
#ifndef LOCKSTEP_ENGINE_SHARDS_SHARD_H_
#define LOCKSTEP_ENGINE_SHARDS_SHARD_H_

#include <array>
#include <string>
#include <vector>

#include "engine/constants.h"
#include "model/checkpoint.h"

namespace lockstep {

inline float SwigluLimit(const Config& config) {
  return config.swiglu_limit > 0 ? static_cast<float>(config.swiglu_limit) : kInfinity;
}

// The first expert of each shard, and then the number of experts. `layout` is DSV41_EP_SHARDS.
// Counts that do not add up to the experts are shares of them.
std::vector<int64_t> ShardStarts(const std::string& layout, int64_t experts, int64_t ranks);

// One layer's, for one block. All but the first two have a row for each slot.
struct ExpertBuffers {
  op::Out x8;
  op::IdsOut bounds, slot_tokens;
  op::Out slot_weights, gated, up, routed;

  // What a shard needs.
  std::array<op::PackedOut, 4> Inputs() const {
    return {x8.As<uint8_t>(), bounds.As<uint8_t>(), slot_tokens.As<uint8_t>(),
            slot_weights.As<uint8_t>()};
  }
};

class Shard {
 public:
  // It reads no other expert's weights.
  Shard(const Checkpoint& checkpoint, int64_t first, int64_t end, Backend& backend)
      : Shard(checkpoint.config(), checkpoint.weights(), first, end, backend) {}
  Shard(const Config& config, const Weights& weights, int64_t first, int64_t end, Backend& backend);

  // Fills the rows of `routed` from `first_slot` up to `end_slot`, which are its experts'.
  void Run(int64_t layer, const ExpertBuffers& buffers, int64_t first_slot, int64_t end_slot) const;

 private:
  Backend& backend_;
  Constants constants_;
  int64_t first_, count_;
  float limit_;
  std::vector<const Matrix*> tables_;  // By layer: each expert's w1, then each one's w2, then w3.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SHARDS_SHARD_H_
