#include "engine/shards/messages.h"

#include "base/digest.h"

namespace lockstep {

std::string SignatureOf(const Checkpoint& checkpoint) {
  constexpr int64_t kSampleBytes = 256;
  const Config& c = checkpoint.config();
  Hasher hasher;
  hasher.Add(BytesOf(std::array<int64_t, 7>{kArithmeticVersion, sizeof(Order), c.hidden,
                                            c.expert_dim, c.experts, c.experts_per_token,
                                            std::bit_cast<int64_t>(c.swiglu_limit)}));
  for (const LayerWeights& layer : checkpoint.weights().layers) {
    const Matrix& gate = layer.gate;
    hasher.Add(Bytes(gate.values, std::min(gate.value_bytes(), kSampleBytes)));
  }
  return Hex(hasher.Finish());
}

}  // namespace lockstep
