// The indexer's selection, as the scores stream by. A tile of keys is unpacked once for a batch of
// queries, so no buffer grows with the context.
#if defined(LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#undef LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_INDEXER_INL_H_
#endif

#include <algorithm>
#include <memory>

#include "kernels/cpu/best-inl.h"
#include "kernels/cpu/extensions.h"
#include "kernels/cpu/index_scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline constexpr int64_t kQueryBatch = 256;
// Scores are looked through this many at a time.
inline constexpr int64_t kSpan = 64;

// Bit j tells whether scores[j] is above `least`, for the first `count` of a span.
HWY_INLINE uint64_t BitsAbove(const float* scores, int64_t count, float least) {
  auto any = hn::Gt(Load(scores), Splat(least));
#pragma GCC unroll 16
  for (int64_t j = kLanes; j < kSpan; j += kLanes)
    any = hn::Or(any, hn::Gt(Load(scores + j), Splat(least)));
  if (hn::AllFalse(kF, any)) return 0;
  uint64_t bits = 0;
#pragma GCC unroll 16
  for (int64_t j = 0; j < kSpan; j += kLanes)
    bits |= LaneBits(hn::Gt(Load(scores + j), Splat(least))) << j;
  return count < kSpan ? bits & ((uint64_t{1} << count) - 1) : bits;
}

// Heads of negative weight only lower a score, and rounding keeps order. So the other heads alone
// give a bound, which with few heads rules out most keys at half the cost.
struct QueryHeads {
  std::span<const QueryGroup> all;
  std::span<const QueryGroup> raising;
  int64_t pause = 0;  // Tiles until the bound is tried again, and what that was last set to.
  int64_t last_pause = 0;
};

// Gives the tile's first `count` keys their scores, or else something at or below `least`. Returns
// false if none can be above it.
HWY_INLINE bool ScoreAbove(QueryHeads& heads, const KeyTile tile, int64_t count, float least) {
  if (heads.raising.empty() && least >= 0) return false;
  const bool bounds =
      heads.raising.size() < heads.all.size() && least > -kInfinity && heads.pause-- <= 0;
  ScoreKeys(bounds ? heads.raising : heads.all, tile, 0, count);
  if (!bounds) return true;
  constexpr uint64_t kVectorBits = (uint64_t{1} << kLanes) - 1;
  int64_t again = 0;
  for (int64_t j = 0; j < count; j += kSpan) {
    for (uint64_t bits = BitsAbove(tile.scores + j, count - j, least); bits != 0; again += kLanes) {
      const int64_t first = std::countr_zero(bits) / kLanes * kLanes;
      if (4 * again > count) {
        ScoreKeys(heads.all, tile, j + first, count - j - first);
        heads.pause = heads.last_pause = 2 * heads.last_pause + 1;
        return true;
      }
      ScoreKeys(heads.all, tile, j + first, kLanes);
      bits &= ~(kVectorBits << first);
    }
  }
  heads.last_pause = 0;
  return again > 0;
}

// Calls offer(j, score) for each of the tile's first `count` scores that is above `least`.
template <typename Offer>
HWY_INLINE void ForEachAbove(const float* scores, int64_t first, int64_t count, float least,
                             const Offer& offer) {
  for (int64_t span = first; span < count; span += kSpan) {
    for (uint64_t bits = BitsAbove(scores + span, count - span, least); bits != 0;
         bits &= bits - 1) {
      const int64_t j = span + std::countr_zero(bits);
      offer(j, scores[j] + 0);  // -0 becomes +0.
    }
  }
}

// Picks for a batch of queries. It holds one thread's scratch memory.
class Picker {
 public:
  Picker(const op::Pick& o, int64_t batch, bool vnni, Scratch& scratch)
      : o_(o),
        heads_(o.head_weights.width),
        makes_candidates_(o.mode == op::Pick::Candidates::kMake) {
    tile_.vnni = vnni;
    tile_.groups = o.key_dim / kGroup;
    tile_.capacity = RoundUp(DivideUp(16384, o.key_dim), kSpan);  // Half a first-level cache.
    tile_.data = scratch.Take<KeyGroup>(tile_.capacity / kLanes * tile_.groups);
    tile_.dots = scratch.Take<float>(tile_.capacity);
    tile_.scores = scratch.Take<float>(tile_.capacity);
    std::fill_n(tile_.scores, tile_.capacity, 0.F);
    rows_ = scratch.Take<int32_t>(tile_.capacity);
    groups_ = scratch.Take<QueryGroup>(batch * 2 * heads_ * tile_.groups);
    pick_words_ = Best::Words(o.picks.width, tile_.capacity);
    query_words_ =
        pick_words_ + (makes_candidates_ ? Best::Words(o.candidates.width, tile_.capacity) : 0);
    words_ = scratch.Take<int32_t>(batch * query_words_);
    queries_ = scratch.Take<Query>(batch);
  }

  void Pick(int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      int32_t* const words = words_ + i * query_words_;
      const std::span all(groups_ + i * 2 * heads_ * tile_.groups, heads_ * tile_.groups);
      PrepareQuery(o_, first + i, all.data());
      QueryGroup* const raising = all.data() + all.size();
      const auto raises = [](const QueryGroup& group) { return !(group.weight <= 0); };
      const QueryHeads heads = {all,
                                {raising, std::copy_if(all.begin(), all.end(), raising, raises)}};
      const Best rows(o_.picks.width, tile_.capacity, words);
      std::construct_at(
          queries_ + i,
          Query{heads, o_.visible[first + i], rows,
                makes_candidates_ ? Best(o_.candidates.width, tile_.capacity, words + pick_words_)
                                  : rows});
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
    for (int64_t first = 0; first < most; first += tile_.capacity) {
      UnpackKeys(
          o_.keys, std::min(tile_.capacity, most - first), [first](int64_t j) { return first + j; },
          tile_);
      for (Query& q : queries) {
        const int64_t count = std::min(tile_.capacity, q.visible - first);
        const float least =
            std::min(q.rows.threshold(), (makes_candidates_ ? q.blocks : q.rows).threshold());
        if (count <= 0 || !ScoreAbove(q.heads, tile_, count, least)) continue;
        OfferRows(q.rows, static_cast<int32_t>(first), count);
        if (makes_candidates_) OfferBlocks(q.blocks, static_cast<int32_t>(first), count);
      }
    }
  }

  HWY_INLINE void OfferRows(Best& rows, int32_t first, int64_t count) const {
    Best best = rows;  // A copy, which the compiler can see that no store changes.
    int64_t j = 0;
    for (; BitsAbove(tile_.scores + j, count - j, best.threshold()) == UINT64_MAX;) {
      for (const int64_t end = j + kSpan; j < end; j += kLanes)
        best.OfferAll(hn::Add(Load(tile_.scores + j), hn::Zero(kF)),
                      first + static_cast<int32_t>(j));
      if (j == count) break;
    }
    ForEachAbove(tile_.scores, j, count, best.threshold(), [&](int64_t i, float score) HWY_ATTR {
      best.Offer(score, first + static_cast<int32_t>(i));
    });
    rows = best;
    rows.Thin();
  }

  HWY_INLINE void OfferBlocks(Best& blocks, int32_t first, int64_t count) const {
    Best best = blocks;
    const auto size = static_cast<uint32_t>(o_.block_size);
    ForEachAbove(tile_.scores, 0, count, best.threshold(), [&](int64_t j, float score) HWY_ATTR {
      best.OfferAgain(score, static_cast<int32_t>(static_cast<uint32_t>(first + j) / size));
    });
    blocks = best;
    blocks.Thin();
  }

  void ScoreCandidates(Query& q, const int32_t* blocks) const {
    int64_t count = 0;
    const auto score_rows = [&]() HWY_ATTR {
      UnpackKeys(
          o_.keys, count, [rows = rows_](int64_t j) { return rows[j]; }, tile_);
      if (ScoreAbove(q.heads, tile_, count, q.rows.threshold())) {
        ForEachAbove(tile_.scores, 0, count, q.rows.threshold(),
                     [&](int64_t j, float score) HWY_ATTR { q.rows.Offer(score, rows_[j]); });
        q.rows.Thin();
      }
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
    if (q.visible > 0)
      q.blocks.OfferAgain(kInfinity, static_cast<int32_t>((q.visible - 1) / o_.block_size));
    o_.margins[i][2] = q.blocks.Finish(o_.candidates[i]).margin;
  }

  const op::Pick& o_;
  int64_t heads_;
  bool makes_candidates_;
  KeyTile tile_{};
  int64_t pick_words_;
  int64_t query_words_;
  int32_t* rows_;
  QueryGroup* groups_;
  int32_t* words_;
  Query* queries_;
};

inline void Run(const op::Pick& o, Extensions extensions, ThreadPool& pool) {
  const int64_t queries = o.picks.count;
  if (queries == 0) return;
  const int64_t keys = o.mode == op::Pick::Candidates::kUse ? o.candidates.width * o.block_size
                                                            : o.visible[queries - 1];
  const int64_t work = (keys + 256) * o.key_dim * o.head_weights.width / 2;
  // Each batch unpacks all keys, so there are no more of them than it takes to use every thread.
  const int64_t threads = std::min(pool.threads(), pool.TasksFor(queries * work));
  const int64_t batch = DivideUp(queries, RoundUp(DivideUp(queries, kQueryBatch), threads));
  pool.ForEach(DivideUp(queries, batch), [&](int64_t i, Scratch& scratch) HWY_ATTR {
    Picker(o, batch, extensions.vnni, scratch)
        .Pick(i * batch, std::min(batch, queries - i * batch));
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
