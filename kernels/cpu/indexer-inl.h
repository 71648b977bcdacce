// The indexer: 8-bit dot products of doubled e2m1 values, and selection as the scores stream by.
// A tile of keys is unpacked once for a batch of queries, so no buffer grows with the context.
#if defined(LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#undef LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#endif

#include <algorithm>
#include <cstring>
#include <memory>

#include "kernels/cpu/best.h"
#include "kernels/cpu/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A word is four 8-bit values. A group of 32 is 8 words: of each 4 bytes of codes, first the low
// halves and then the high halves. Queries and keys share that order, so it does not matter.
inline constexpr int64_t kWords = kGroup / 4;
inline constexpr int64_t kQueryBatch = 64;
inline constexpr int64_t kKeyBundle = std::max<int64_t>(kPair, 4);

// x86 multiplies unsigned by signed bytes, so keys are raised by this and the sum corrected.
inline constexpr int32_t kKeyBias = 12;

alignas(16) inline constexpr std::array<uint8_t, 16> kBiasedKeys = [] {
  std::array<uint8_t, 16> values{};
  for (size_t i = 0; i < 16; ++i) values[i] = static_cast<uint8_t>(2 * kE2m1[i] + kKeyBias);
  return values;
}();

// One group of one head of a query.
struct QueryGroup {
  std::array<int32_t, kWords> words;
  int32_t correction;
  float unit;    // A quarter of its scale, since both factors are doubled.
  float weight;  // The head's.
};

// One group of a bundle of keys, with a lane for each key.
struct KeyGroup {
  std::array<std::array<uint32_t, kKeyBundle>, kWords> words;
  std::array<float, kKeyBundle> scales;
};

// Unpacked keys, bundle after bundle.
struct KeyTile {
  KeyGroup* data;
  int64_t groups;
  int64_t capacity;

  KeyGroup* BundleOf(uint64_t key) const { return data + key / kKeyBundle * groups; }
};

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void SplitCodes(const uint32_t* codes, uint32_t* low, uint32_t* high) {
  const uint32_t word = *codes;
  *low = *high = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    *low |= uint32_t{kBiasedKeys[word >> shift & 0xF]} << shift;
    *high |= uint32_t{kBiasedKeys[word >> (shift + 4) & 0xF]} << shift;
  }
}

HWY_INLINE Pair WholeDots(const QueryGroup& query, const KeyGroup& keys, uint64_t lane) {
  std::array<int32_t, 2> sums = {query.correction, query.correction};
  const auto* const q = reinterpret_cast<const int8_t*>(query.words.data());
  for (int64_t w = 0; w < kWords; ++w) {
    const auto* const k = reinterpret_cast<const uint8_t*>(&keys.words[w][lane]);
    for (int64_t i = 0; i < 8; ++i) sums[i / 4] += k[i] * q[4 * w + i % 4];
  }
  return {Splat(static_cast<float>(sums[0])), Splat(static_cast<float>(sums[1]))};
}

#else

HWY_INLINE void SplitCodes(const uint32_t* codes, uint32_t* low, uint32_t* high) {
  const auto table = hn::LoadDup128(kU8, kBiasedKeys.data());
  const auto words = hn::LoadU(kU32, codes);
  const auto look_up = [&](auto nibbles) HWY_ATTR {
    const auto indices = hn::BitCast(kU8, hn::And(nibbles, hn::Set(kU32, 0x0F0F0F0F)));
    return hn::BitCast(kU32, hn::TableLookupBytes(table, indices));
  };
  hn::StoreU(look_up(words), kU32, low);
  hn::StoreU(look_up(hn::ShiftRight<4>(words)), kU32, high);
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

// One group's exact dot products with a pair of vectors of keys. A 16-bit sum stays within
// 16 x 24 x 12.
HWY_INLINE Pair WholeDots(const QueryGroup& query, const KeyGroup& keys, uint64_t lane) {
  Shorts low = hn::Zero(kI16);
  Shorts high = hn::Zero(kI16);
#pragma GCC unroll 8
  for (int64_t w = 0; w < kWords; ++w) {
    const uint32_t* const words = &keys.words[w][lane];
    const auto q = hn::BitCast(kI8, hn::Set(kI32, query.words[w]));
    low = hn::Add(low, MultiplyPairs(hn::BitCast(kU8, hn::LoadU(kU32, words)), q));
    high = hn::Add(high, MultiplyPairs(hn::BitCast(kU8, hn::LoadU(kU32, words + kLanes)), q));
  }
  const auto correction = hn::Set(kI32, query.correction);
  return {hn::ConvertTo(kF, hn::Add(AddPairs(low), correction)),
          hn::ConvertTo(kF, hn::Add(AddPairs(high), correction))};
}

#endif

HWY_INLINE void PrepareQuery(const op::Pick& o, int64_t i, QueryGroup* group) {
  const int64_t heads = o.head_weights.width;
  for (int64_t head = 0; head < heads; ++head) {
    const uint8_t* const packed = o.queries[i * heads + head];
    const float weight = Bf(o.head_weights[i][head] * InverseRoot<float>(o.key_dim * heads));
    for (int64_t g = 0; g < o.key_dim / kGroup; ++g, ++group) {
      auto* const values = reinterpret_cast<int8_t*>(group->words.data());
      int32_t sum = 0;
      for (int64_t k = 0; k < kGroup; ++k) {
        const int32_t value = kBiasedKeys[Nibble(packed + g * kGroup / 2, k)] - kKeyBias;
        values[k / 8 * 8 + k % 2 * 4 + k % 8 / 2] = static_cast<int8_t>(value);
        sum += value;
      }
      group->correction = -kKeyBias * sum;
      group->unit = kE8m0[packed[o.key_dim / 2 + g]] / 4;
      group->weight = weight;
    }
  }
}

// Unpacks the keys row_of(0) to row_of(count - 1). The last is repeated up to a whole bundle.
template <typename RowOf>
HWY_INLINE void UnpackKeys(const op::PackedIn keys, int64_t count, const RowOf& row_of,
                           const KeyTile tile) {
  const int64_t padded = RoundUp(count, kKeyBundle);
  for (int64_t j = 0; j < padded; j += 4) {
    const auto key = [&](int64_t r) { return keys[row_of(std::min(j + r, count - 1))]; };
    const std::array<const uint8_t*, 4> rows = {key(0), key(1), key(2), key(3)};
    const uint64_t lane = static_cast<uint64_t>(j) % kKeyBundle;
    KeyGroup* group = tile.BundleOf(j);
    for (int64_t g = 0; g < tile.groups; ++g, ++group) {
      Transpose4(rows, g * (kGroup / 2), reinterpret_cast<uint32_t*>(group) + lane, 2 * kKeyBundle);
#pragma GCC unroll 4
      for (size_t r = 0; r < 4; ++r) {
        group->scales[lane + r] = kE8m0[rows[r][tile.groups * (kGroup / 2) + g]];
      }
    }
  }
  for (KeyGroup& group : std::span(tile.data, tile.BundleOf(padded))) {
    for (int64_t w = 0; w < kWords; w += 2) {
      for (int64_t j = 0; j < kKeyBundle; j += kLanes) {
        SplitCodes(&group.words[w][j], &group.words[w][j], &group.words[w + 1][j]);
      }
    }
  }
}

// The scores, from these heads, of a pair of vectors of keys from `key` on.
HWY_INLINE Pair ScorePair(std::span<const QueryGroup> heads, const KeyTile tile, uint64_t key) {
  const Vec zero = hn::Zero(kF);
  const uint64_t lane = key % kKeyBundle / kPair * kPair;
  const std::span<const KeyGroup> groups(tile.BundleOf(key), tile.groups);
  Pair score = {zero, zero};
  for (auto query = heads.begin(); query != heads.end();) {
    const Vec weight = Splat(query->weight);
    Pair dot = {zero, zero};
    for (const KeyGroup& keys : groups) {
      const Pair whole = WholeDots(*query, keys, lane);
      const Pair unit =
          Scaled({Load(&keys.scales[lane]), Load(&keys.scales[lane + kLanes])}, query->unit);
      dot = {Fma(whole.low, unit.low, dot.low), Fma(whole.high, unit.high, dot.high)};
      ++query;
    }
    score = {Fma(weight, hn::Max(dot.low, zero), score.low),
             Fma(weight, hn::Max(dot.high, zero), score.high)};
  }
  return score;
}

// Heads of negative weight only lower a score, and rounding keeps order. So the other heads alone
// give a bound, which with few heads rules out most keys at half the cost.
struct QueryHeads {
  std::span<const QueryGroup> all;
  std::span<const QueryGroup> raising;
  int64_t credit = 0;  // Above 0 while trying the bound first has been paying.
};

// Scores the first `count` keys of the tile, and calls offer(j, score) at least for every score
// above threshold().
template <typename Threshold, typename Offer>
HWY_INLINE void ScoreKeys(QueryHeads& heads, const KeyTile tile, int64_t count,
                          const Threshold& threshold, const Offer& offer) {
  float least = threshold();
  if (heads.raising.empty() && least >= 0) return;
  const auto none_above = [&](const Pair& score) HWY_ATTR {
    return hn::AllFalse(kF, hn::Gt(hn::Max(score.low, score.high), Splat(least)));
  };
  int64_t credit =
      heads.raising.size() == heads.all.size() ? 0 : std::min<int64_t>(heads.credit + 1, 32);
  for (int64_t j = 0; j < count; j += kPair) {
    if (credit > 0) {
      const bool ruled_out = none_above(ScorePair(heads.raising, tile, j));
      credit += ruled_out ? 1 : -2;
      if (ruled_out) continue;
    }
    const Pair score = ScorePair(heads.all, tile, j);
    if (HWY_LIKELY(none_above(score))) continue;
    std::array<float, kPair> scores;
    StorePair(score, scores.data());
    uint64_t above = LaneBits(hn::Gt(score.low, Splat(least))) |
                     LaneBits(hn::Gt(score.high, Splat(least))) << kLanes;
    above &= (uint64_t{1} << std::min(kPair, count - j)) - 1;
    for (; above != 0; above &= above - 1) {
      offer(j + std::countr_zero(above), scores[std::countr_zero(above)] + 0);  // -0 becomes +0.
    }
    least = threshold();
  }
  heads.credit = credit;
}

// Picks for a batch of queries. It holds one thread's scratch memory.
class Picker {
 public:
  Picker(const op::Pick& o, int64_t batch, Scratch& scratch)
      : o_(o),
        heads_(o.head_weights.width),
        makes_candidates_(o.mode == op::Pick::Candidates::kMake),
        pick_capacity_(Best::Capacity(o.picks.width)),
        block_capacity_(makes_candidates_ ? Best::Capacity(o.candidates.width) : 0) {
    tile_.groups = o.key_dim / kGroup;
    tile_.capacity = RoundUp(DivideUp(16384, o.key_dim), kKeyBundle);  // Half a first-level cache.
    tile_.data = scratch.Take<KeyGroup>(tile_.capacity / kKeyBundle * tile_.groups);
    rows_ = scratch.Take<int32_t>(tile_.capacity);
    groups_ = scratch.Take<QueryGroup>(batch * 2 * heads_ * tile_.groups);
    entries_ = scratch.Take<uint64_t>(batch * (pick_capacity_ + block_capacity_));
    queries_ = scratch.Take<Query>(batch);
  }

  void Pick(int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      uint64_t* const entries = entries_ + i * (pick_capacity_ + block_capacity_);
      const std::span all(groups_ + i * 2 * heads_ * tile_.groups, heads_ * tile_.groups);
      PrepareQuery(o_, first + i, all.data());
      QueryGroup* const raising = all.data() + all.size();
      const auto raises = [](const QueryGroup& group) { return !(group.weight <= 0); };
      const QueryHeads heads = {all,
                                {raising, std::copy_if(all.begin(), all.end(), raising, raises)}};
      std::construct_at(queries_ + i,
                        Query{heads, o_.visible[first + i], Best(o_.picks.width, entries),
                              Best(o_.candidates.width, entries + pick_capacity_)});
    }
    if (o_.mode == op::Pick::Candidates::kUse) {
      for (int64_t i = 0; i < count; ++i) ScoreCandidates(queries_[i], o_.candidates[first + i]);
    } else {
      ScoreAll(std::span(queries_, count));
    }
    for (int64_t i = 0; i < count; ++i) Finish(queries_[i], first + i);
  }

 private:
  struct Query {
    QueryHeads heads;
    int64_t visible;
    Best rows;
    Best blocks;  // Only if candidates are made.
  };

  void ScoreAll(std::span<Query> queries) const {
    int64_t most = 0;
    for (const Query& q : queries) most = std::max(most, q.visible);
    const bool blocks = makes_candidates_;
    const auto block_size = static_cast<int32_t>(o_.block_size);
    for (int64_t first = 0; first < most; first += tile_.capacity) {
      UnpackKeys(
          o_.keys, std::min(tile_.capacity, most - first), [first](int64_t j) { return first + j; },
          tile_);
      for (Query& q : queries) {
        ScoreKeys(
            q.heads, tile_, std::min(tile_.capacity, q.visible - first),
            [&] { return std::min(q.rows.threshold(), (blocks ? q.blocks : q.rows).threshold()); },
            [&](int64_t j, float score) {
              const auto row = static_cast<int32_t>(first + j);
              q.rows.Offer(score, row);
              if (blocks) q.blocks.Offer(score, row / block_size);
            });
      }
    }
  }

  void ScoreCandidates(Query& q, const int32_t* blocks) const {
    int64_t count = 0;
    const auto score_rows = [&]() HWY_ATTR {
      UnpackKeys(
          o_.keys, count, [&](int64_t j) { return rows_[j]; }, tile_);
      ScoreKeys(
          q.heads, tile_, count, [&] { return q.rows.threshold(); },
          [&](int64_t j, float score) { q.rows.Offer(score, rows_[j]); });
      count = 0;
    };
    for (int64_t b = 0; b < o_.candidates.width && blocks[b] >= 0; ++b) {
      const int64_t first = blocks[b] * o_.block_size;
      for (int64_t row = first; row < std::min(first + o_.block_size, q.visible); ++row) {
        rows_[count++] = static_cast<int32_t>(row);
        if (count == tile_.capacity) score_rows();
      }
    }
    score_rows();
  }

  void Finish(Query& q, int64_t i) const {
    const Best::Result picked = q.rows.Finish(o_.picks[i]);
    o_.margins[i][0] = picked.margin;
    o_.margins[i][1] = picked.cut;
    if (!makes_candidates_) return;
    if (q.visible > 0) {
      q.blocks.Offer(kInfinity, static_cast<int32_t>((q.visible - 1) / o_.block_size));
    }
    o_.margins[i][2] = q.blocks.Finish(o_.candidates[i]).margin;
  }

  const op::Pick& o_;
  int64_t heads_;
  bool makes_candidates_;
  int64_t pick_capacity_;
  int64_t block_capacity_;
  KeyTile tile_{};
  int32_t* rows_;
  QueryGroup* groups_;
  uint64_t* entries_;
  Query* queries_;
};

inline void Run(const op::Pick& o, ThreadPool& pool) {
  const int64_t queries = o.picks.count;
  if (queries == 0) return;
  const int64_t keys = o.mode == op::Pick::Candidates::kUse ? o.candidates.width * o.block_size
                                                            : o.visible[queries - 1];
  const int64_t work = (keys + 256) * o.key_dim * o.head_weights.width / 2;
  // Each batch unpacks all keys, so there are no more of them than it takes to use every thread.
  const int64_t threads = std::min(pool.threads(), pool.TasksFor(queries * work));
  const int64_t batch = DivideUp(queries, RoundUp(DivideUp(queries, kQueryBatch), threads));
  pool.ForEach(DivideUp(queries, batch), [&](int64_t i, Scratch& scratch) HWY_ATTR {
    Picker(o, batch, scratch).Pick(i * batch, std::min(batch, queries - i * batch));
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
