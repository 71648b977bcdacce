#include "model/numpy_random.h"

#include <array>
#include <bit>

#include "base/error.h"

namespace lockstep {
namespace {

using Uint128 = __uint128_t;

// A hash whose constant moves on with every use.
struct RollingHash {
  uint32_t constant;
  uint32_t step;

  uint32_t operator()(uint32_t value) {
    value ^= constant;
    constant *= step;
    value *= constant;
    return value ^ (value >> 16);
  }
};

// SeedSequence(seed).generate_state(4, uint64).
std::array<uint64_t, 4> ExpandSeed(uint32_t seed) {
  RollingHash absorb{0x43B0D7E5, 0x931E8875};
  std::array<uint32_t, 4> pool = {seed};
  for (uint32_t& word : pool) word = absorb(word);
  for (size_t from = 0; from < pool.size(); ++from) {
    for (size_t to = 0; to < pool.size(); ++to) {
      if (from == to) continue;
      const uint32_t mixed = 0xCA01F9DD * pool[to] - 0x4973F715 * absorb(pool[from]);
      pool[to] = mixed ^ (mixed >> 16);
    }
  }
  RollingHash emit{0x8B51F9DD, 0x58F38DED};
  std::array<uint64_t, 4> words{};
  for (size_t i = 0; i < 8; ++i) words[i / 2] |= uint64_t{emit(pool[i % 4])} << (i % 2 * 32);
  return words;
}

class Pcg64 {
 public:
  explicit Pcg64(const std::array<uint64_t, 4>& words)
      : increment_(Join(words[2], words[3]) << 1 | 1),
        state_((increment_ + Join(words[0], words[1])) * kMultiplier + increment_) {}

  uint64_t Next() {
    state_ = state_ * kMultiplier + increment_;
    return std::rotr(static_cast<uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
  }

 private:
  static Uint128 Join(uint64_t high, uint64_t low) { return Uint128{high} << 64 | low; }
  static constexpr Uint128 kMultiplier = Uint128{0x2360ED051FC65DA4} << 64 | 0x4385DF649FCCF645;

  Uint128 increment_;
  Uint128 state_;
};

}  // namespace

std::vector<int64_t> NumpyIntegers(uint32_t seed, uint64_t bound, int64_t count) {
  LOCKSTEP_ASSERT(bound > uint64_t{1} << 32);  // NumPy draws 32 bits at a time below that.
  Pcg64 generator(ExpandSeed(seed));
  const uint64_t biased = -bound % bound;
  std::vector<int64_t> values;
  while (std::ssize(values) < count) {
    const Uint128 product = Uint128{generator.Next()} * bound;
    if (static_cast<uint64_t>(product) >= biased) {
      values.push_back(static_cast<int64_t>(product >> 64));
    }
  }
  return values;
}

}  // namespace lockstep
