// Seeded random numbers that are the same on every machine, which <random>'s distributions are not.
#ifndef LOCKSTEP_MODEL_RANDOM_H_
#define LOCKSTEP_MODEL_RANDOM_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace lockstep {

// SplitMix64.
class Random {
 public:
  // One seed gives an unrelated stream for each `purpose`.
  explicit Random(uint64_t seed, std::string_view purpose = "") : state_(seed) {
    for (const char c : purpose) state_ = Bits() + static_cast<uint8_t>(c);
  }

  uint64_t Bits() {
    uint64_t z = state_ += kStep;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  // As if Bits() were called this often.
  void Skip(uint64_t draws) { state_ += draws * kStep; }

  int64_t Below(int64_t bound) { return static_cast<int64_t>(Bits() % bound); }
  // Both ends are included.
  int64_t Between(int64_t least, int64_t most) { return least + Below(most - least + 1); }

  // Mean 0 and variance 1, from the sum of four uniform draws.
  float Bell() {
    const uint64_t bits = Bits();
    const uint64_t sum =
        (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return (static_cast<float>(sum) - 131070) / 37837.2F;
  }

  std::vector<int32_t> Tokens(int64_t count, int64_t vocab) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(Below(vocab));
    return tokens;
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

  uint64_t state_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_RANDOM_H_
