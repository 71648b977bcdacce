// Index scores: 8-bit dot products of doubled e2m1 values, with a lane for each key.
#if defined(LOCKSTEP_KERNELS_CPU_INDEX_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_INDEX_SCORES_INL_H_
#undef LOCKSTEP_KERNELS_CPU_INDEX_SCORES_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_INDEX_SCORES_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "kernels/cpu/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A word is four 8-bit values. A group of 32 is 8 words: of each 4 bytes of codes, first the low
// halves and then the high halves. Queries and keys share that order, so it does not matter.
inline constexpr int64_t kWords = kGroup / 4;

// x86 multiplies unsigned by signed bytes, so keys are raised by this and the sum corrected.
inline constexpr int32_t kKeyBias = 12;

alignas(16) inline constexpr std::array<uint8_t, 16> kBiasedKeys = [] {
  std::array<uint8_t, 16> values{};
  for (size_t i = 0; i < 16; ++i) values[i] = static_cast<uint8_t>(2 * kE2m1[i] + kKeyBias);
  return values;
}();

// The two values of each byte of codes: in the lowest byte, in the fifth, and their sum.
struct BytePair {
  uint64_t spread;
  int32_t sum;
};
inline constexpr std::array<BytePair, 256> kBytePairs = [] {
  std::array<BytePair, 256> pairs{};
  for (size_t i = 0; i < 256; ++i) {
    const auto low = static_cast<int8_t>(2 * kE2m1[i % 16]);
    const auto high = static_cast<int8_t>(2 * kE2m1[i / 16]);
    pairs[i] = {static_cast<uint8_t>(low) | uint64_t{static_cast<uint8_t>(high)} << 32, low + high};
  }
  return pairs;
}();

// One group of one head of a query.
struct QueryGroup {
  std::array<int32_t, kWords> words;
  int32_t correction;
  float unit;    // A quarter of its scale, since both factors are doubled.
  float weight;  // The head's.
};

// One group of a vector of keys.
struct KeyGroup {
  std::array<std::array<uint32_t, kLanes>, kWords> words;
  std::array<float, kLanes> scales;
};

// Unpacked keys: for each group, a run of vectors. With room for their scores.
struct KeyTile {
  KeyGroup* data;
  int64_t groups;
  int64_t capacity;  // In keys.
  float* dots;
  float* scores;
  bool vnni;

  KeyGroup* Run(int64_t group) const { return data + group * (capacity / kLanes); }
};

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void UnpackKeyGroup(const std::array<const uint8_t*, kLanes>& rows, int64_t offset,
                               KeyGroup& to) {
  auto* const values = reinterpret_cast<uint8_t*>(to.words.data());
  for (int64_t k = 0; k < kGroup; ++k)
    values[k / 8 * 8 + k % 2 * 4 + k % 8 / 2] = kBiasedKeys[Nibble(rows[0] + offset, k)];
}

struct HeldGroup {
  explicit HeldGroup(const QueryGroup& group) : query(group) {}

  template <bool kVnni>
  HWY_INLINE Vec WholeDots(const KeyGroup& keys) const {
    const auto* const q = reinterpret_cast<const int8_t*>(query.words.data());
    const auto* const k = reinterpret_cast<const uint8_t*>(keys.words.data());
    int32_t sum = query.correction;
    for (int64_t i = 0; i < kGroup; ++i) sum += k[i] * q[i];
    return Splat(static_cast<float>(sum));
  }

  const QueryGroup& query;
};

#else

// 16 bytes of each fourth row, from row `first` on.
template <typename D>
HWY_INLINE hn::Vec<D> LoadEveryFourth(D d, const uint8_t* const* first, int64_t offset) {
  if constexpr (hn::MaxLanes(D()) == 16) {
    return hn::LoadU(d, *first + offset);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadEveryFourth(half, first + hn::MaxLanes(half) / 4, offset),
                       LoadEveryFourth(half, first, offset));
  }
}

HWY_INLINE void UnpackKeyGroup(const std::array<const uint8_t*, kLanes>& rows, int64_t offset,
                               KeyGroup& to) {
  const auto row = [&](size_t i) HWY_ATTR {
    return hn::BitCast(kU32, LoadEveryFourth(kU8, &rows[i], offset));
  };
  const auto table = hn::LoadDup128(kU8, kBiasedKeys.data());
  const auto words = Transposed(kU32, {row(0), row(1), row(2), row(3)});
#pragma GCC unroll 4
  for (size_t w = 0; w < 4; ++w) {
    const auto keep = [&](auto nibbles, size_t word) HWY_ATTR {
      const auto indices = hn::BitCast(kU8, hn::And(nibbles, hn::Set(kU32, 0x0F0F0F0F)));
      hn::Store(hn::BitCast(kU32, hn::TableLookupBytes(table, indices)), kU32,
                to.words[word].data());
    };
    keep(words[w], 2 * w);
    keep(hn::ShiftRight<4>(words[w]), 2 * w + 1);
  }
}

using Shorts = hn::Vec<decltype(kI16)>;

// Highway 1.0.3 lacks these two: products of bytes added in pairs, and 16-bit sums added in pairs.
HWY_INLINE Shorts MultiplyPairs(hn::Vec<decltype(kU8)> keys, hn::Vec<decltype(kI8)> query) {
#if HWY_TARGET == HWY_AVX3
  return Shorts{_mm512_maddubs_epi16(keys.raw, query.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Shorts{_mm256_maddubs_epi16(keys.raw, query.raw)};
#else
  const int8x16_t k = hn::BitCast(kI8, keys).raw;
  return Shorts(
      vpaddq_s16(vmull_s8(vget_low_s8(k), vget_low_s8(query.raw)), vmull_high_s8(k, query.raw)));
#endif
}

HWY_INLINE hn::Vec<decltype(kI32)> AddPairs(Shorts sums) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_madd_epi16(sums.raw, hn::Set(kI16, 1).raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_madd_epi16(sums.raw, hn::Set(kI16, 1).raw)};
#else
  return hn::Vec<decltype(kI32)>(vpaddlq_s16(sums.raw));
#endif
}

// A query's group in registers.
struct HeldGroup {
  HWY_INLINE explicit HeldGroup(const QueryGroup& query)
      : correction(hn::Set(kI32, query.correction)) {
#pragma GCC unroll 8
    for (size_t w = 0; w < kWords; ++w) words[w] = hn::BitCast(kI8, hn::Set(kI32, query.words[w]));
  }

  // Exact: a 16-bit sum stays within 16 x 24 x 12.
  template <bool kVnni>
  HWY_INLINE Vec WholeDots(const KeyGroup& keys) const {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kVnni) {
      // Two chains, as each step waits for the one before.
      std::array wholes = {correction, hn::Zero(kI32)};
#pragma GCC unroll 8
      for (size_t w = 0; w < kWords; ++w) {
        // Highway 1.0.3 has no such operation, so the compiler is not told of it.
        asm("vpdpbusd %2, %1, %0"
            : "+v"(wholes[w % 2].raw)
            : "v"(hn::Load(kU32, keys.words[w].data()).raw), "v"(words[w].raw));
      }
      return hn::ConvertTo(kF, hn::Add(wholes[0], wholes[1]));
    }
#endif
    const auto product = [&](size_t w) HWY_ATTR {
      return MultiplyPairs(hn::BitCast(kU8, hn::Load(kU32, keys.words[w].data())), words[w]);
    };
    const auto four = [&](size_t w) HWY_ATTR {
      return hn::Add(hn::Add(product(w), product(w + 1)), hn::Add(product(w + 2), product(w + 3)));
    };
    const Shorts sum = hn::Add(four(0), four(4));
    return hn::ConvertTo(kF, hn::Add(AddPairs(sum), correction));
  }

  std::array<hn::Vec<decltype(kI8)>, kWords> words;
  hn::Vec<decltype(kI32)> correction;
};

#endif

HWY_INLINE void PrepareQuery(const op::Pick& o, int64_t i, QueryGroup* group) {
  const int64_t heads = o.head_weights.width;
  const auto factor = InverseRoot<float>(o.key_dim * heads);
  for (int64_t head = 0; head < heads; ++head) {
    const uint8_t* const packed = o.queries[i * heads + head];
    const float weight = Bf(o.head_weights[i][head] * factor);
    for (int64_t g = 0; g < o.key_dim / kGroup; ++g, ++group) {
      int32_t sum = 0;
      for (int64_t w = 0; w < kWords; w += 2) {
        uint64_t both = 0;
#pragma GCC unroll 4
        for (int64_t byte = 0; byte < 4; ++byte) {
          const BytePair& pair = kBytePairs[packed[g * kGroup / 2 + 2 * w + byte]];
          both |= pair.spread << 8 * byte;
          sum += pair.sum;
        }
        std::memcpy(&group->words[w], &both, sizeof(both));
      }
      group->correction = -kKeyBias * sum;
      group->unit = kE8m0[packed[o.key_dim / 2 + g]] / 4;
      group->weight = weight;
    }
  }
}

// Unpacks the keys row_of(0) to row_of(count - 1). The last is repeated up to a whole vector.
template <typename RowOf>
HWY_NOINLINE void UnpackKeys(const op::PackedIn keys, int64_t count, const RowOf row_of,
                             const KeyTile tile) {
  for (int64_t j = 0; j < count; j += kLanes) {
    std::array<const uint8_t*, kLanes> rows;
    if (j + kLanes <= count) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) rows[i] = keys[row_of(j + i)];
    } else {
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) rows[i] = keys[row_of(std::min(j + i, count - 1))];
    }
    for (int64_t g = 0; g < tile.groups; ++g) {
      KeyGroup& to = tile.Run(g)[j / kLanes];
      UnpackKeyGroup(rows, g * (kGroup / 2), to);
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i)
        to.scales[i] = kE8m0[rows[i][tile.groups * (kGroup / 2) + g]];
    }
  }
}

// Adds one group to the head's dot products. After its last group, adds the head to the scores.
template <bool kVnni, bool kFirstHead, bool kFirst, bool kLast>
HWY_INLINE void ScoreGroup(const QueryGroup& query, const KeyGroup* keys, int64_t count,
                           float* dots, float* scores) {
  const HeldGroup held(query);
  const Vec unit = Splat(query.unit);
  const Vec weight = Splat(query.weight);

#pragma GCC unroll 2
  for (int64_t j = 0; j < count; j += kLanes, ++keys) {
    const Vec dot = Fma(held.WholeDots<kVnni>(*keys), hn::Mul(Load(keys->scales.data()), unit),
                        kFirst ? hn::Zero(kF) : Load(dots + j));
    const Vec before = kFirstHead ? hn::Zero(kF) : Load(scores + j);
    kLast ? Store(Fma(weight, hn::Max(dot, hn::Zero(kF)), before), scores + j)
          : Store(dot, dots + j);
  }
}

template <bool kVnni, bool kFirstHead>
HWY_INLINE void ScoreHead(const QueryGroup* query, const KeyTile tile, int64_t first,
                          int64_t count) {
  float* const scores = tile.scores + first;
  const int64_t last = tile.groups - 1;
  const auto keys = [&](int64_t g) { return tile.Run(g) + first / kLanes; };
  if (last == 0)
    return ScoreGroup<kVnni, kFirstHead, true, true>(*query, keys(0), count, tile.dots, scores);
  ScoreGroup<kVnni, kFirstHead, true, false>(*query, keys(0), count, tile.dots, scores);
  for (int64_t g = 1; g < last; ++g)
    ScoreGroup<kVnni, kFirstHead, false, false>(query[g], keys(g), count, tile.dots, scores);
  ScoreGroup<kVnni, kFirstHead, false, true>(query[last], keys(last), count, tile.dots, scores);
}

// Gives the tile the scores, from these heads, of `count` keys from `first` on, in whole vectors.
template <bool kVnni>
HWY_NOINLINE void ScoreKeysWith(std::span<const QueryGroup> heads, const KeyTile tile,
                                int64_t first, int64_t count) {
  if (heads.empty()) {
    std::fill_n(tile.scores + first, RoundUp(count, kLanes), 0.F);
    return;
  }
  ScoreHead<kVnni, true>(heads.data(), tile, first, count);
  for (int64_t i = tile.groups; i < std::ssize(heads); i += tile.groups)
    ScoreHead<kVnni, false>(&heads[i], tile, first, count);
}

HWY_INLINE void ScoreKeys(std::span<const QueryGroup> heads, const KeyTile tile, int64_t first,
                          int64_t count) {
#if HWY_TARGET == HWY_AVX3
  if (tile.vnni) return ScoreKeysWith<true>(heads, tile, first, count);
#endif
  ScoreKeysWith<false>(heads, tile, first, count);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
