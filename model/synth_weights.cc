#include "model/synth_weights.h"

#include <string_view>

#include "model/random.h"

namespace lockstep {
namespace {

struct Spread {
  std::string_view ending;  // Of the tensor's name.
  float mean;
  float deviation;
  bool per_input;  // The deviation is that of a product with a unit input, not of one weight.
};

// The first that matches holds.
constexpr std::array<Spread, 15> kSpreads = {{
    {"norm.weight", 1, 0.2F, false},
    {"embed.weight", 0, 1, false},
    {"q_weight", 1, 0.3F, false},
    {"k_weight", 1, 0.3F, false},
    {"_base", 0, 1.2F, false},
    {"_scale", 0.7F, 0.1F, false},
    {"gate.bias", 0, 0.15F, false},
    {"attn_sink", 3, 0.5F, false},   // A fair share beside a full window.
    {"wq_b.weight", 0, 1.5F, true},  // Sharp enough for single rows to count.
    {"gate.weight", 0, 1.5F, true},
    {"w1.weight", 0, 4.5F, true},  // Reaches the clamp at 10 now and then.
    {"w3.weight", 0, 4.5F, true},
    {"w2.weight", 0, 0.03F, true},
    {"head.weight", 0, 2, true},
    {"", 0, 1, true},
}};

// Bytes are drawn from a small bell-shaped pool, which is fast enough for gigabytes. Scales differ
// from group to group, so that reading a neighbour's shows.
void FillQuantised(const Matrix& m, float deviation, Random& random, std::span<uint8_t> out) {
  const bool fp4 = m.format == Format::kFp4;
  const float scale = kE8m0[EncodeE8m0Up(deviation / (fp4 ? 3.F : 100.F))];
  const float spread = deviation / scale / 1.32F;  // The three scales have that root mean square.
  std::array<uint8_t, 1024> pool{};
  for (size_t i = 0; i < pool.size(); i += 2) {
    const float a = spread * random.Bell();
    const float b = spread * random.Bell();
    // With opposite signs, so that the pool's mean is exactly zero.
    pool[i] = fp4 ? EncodeE2m1(a) | EncodeE2m1(b) << 4 : EncodeE4m3(a);
    pool[i + 1] = pool[i] ^ (fp4 ? 0x88 : 0x80);
  }
  const int64_t value_bytes = m.value_bytes();
  for (int64_t first = 0; first < value_bytes; first += 6) {
    uint64_t bits = random.Bits();
    for (int64_t i = first; i < std::min(first + 6, value_bytes); ++i, bits >>= 10) {
      out[i] = pool[bits % pool.size()];
    }
  }
  for (uint8_t& code : out.subspan(value_bytes)) code = EncodeE8m0Up(scale) + random.Between(-1, 1);
}

}  // namespace

std::vector<uint8_t> SyntheticWeight(const std::string& name, const Matrix& shape, uint64_t seed) {
  const Spread& spread = *std::find_if(kSpreads.begin(), kSpreads.end(),
                                       [&](const Spread& s) { return name.ends_with(s.ending); });
  const float deviation =
      spread.deviation * (spread.per_input ? InverseRoot<float>(shape.cols) : 1);
  Random random(seed, name);
  std::vector<uint8_t> bytes(shape.value_bytes() + shape.scale_bytes());
  if (shape.quantised()) {
    FillQuantised(shape, deviation, random, bytes);
    return bytes;
  }
  const size_t size = shape.format == Format::kF32 ? 4 : 2;
  for (size_t at = 0; at < bytes.size(); at += size) {
    const float value = spread.mean + deviation * random.Bell();
    const auto bits = std::bit_cast<std::array<uint8_t, 4>>(size == 4 ? value : Bf(value));
    std::copy_n(bits.end() - size, size, &bytes[at]);
  }
  return bytes;
}

}  // namespace lockstep
