// Faults that change what a block is planned to do.
#include <algorithm>

#include "faults/faults.h"

namespace lockstep {
namespace {

// The real bug wraps at 31 bits, which no small model's table reaches.
constexpr int kOffsetBits = 18;

struct Planning {
  const Config& config;
  const Knobs& knobs;
  const BlockRequest& request;
  BlockPlan& plan;

  // Calls change(ratio, its plan) for each kv source.
  template <typename Change>
  void ForSources(const Change& change) const {
    for (int64_t i = 0; i < std::ssize(plan.sources); ++i) {
      change(static_cast<int32_t>(config.SourceRatio(i)), plan.sources[i]);
    }
  }

  template <typename Change>
  void MovePositions(const Change& change) const {
    for (int32_t& position : plan.positions) position = change(position);
    for (SourcePlan& source : plan.sources) {
      for (int32_t& position : source.row_positions) position = change(position);
    }
  }
};

Fault InPlans(std::string_view name, std::string_view what, void (*change)(const Planning&)) {
  return {name, what, [change](const Config& /*config*/, const Knobs& knobs) {
            Seams seams;
            seams.planner = [change, knobs](const Config& config, const BlockRequest& request) {
              BlockPlan plan = PlanBlock(config, request);
              change({config, knobs, request, plan});
              return plan;
            };
            return seams;
          }};
}

void LoseRowPastCapacity(const Planning& p) {
  const int64_t rows = p.knobs.prealloc_tokens / 2;
  p.ForSources([&](int32_t ratio, SourcePlan& source) {
    if (ratio == 2 && rows > 0) std::ranges::replace(source.rows, rows, kNone);
  });
}

void WrapOffsets(const Planning& p) {
  const int64_t row_bytes = PackedBytes(Quantiser::kQ4c, p.config.head_dim);
  p.ForSources([&](int32_t /*ratio*/, SourcePlan& source) {
    for (int32_t& row : source.rows) {
      if (row > 0) row = static_cast<int32_t>(row * row_bytes % (1 << kOffsetBits) / row_bytes);
    }
  });
}

void SeeFutureRows(const Planning& p) {
  p.ForSources([](int32_t /*ratio*/, SourcePlan& source) {
    std::ranges::fill(source.visible, source.visible.back());
  });
}

void SeeOpenGroup(const Planning& p) {
  p.ForSources([&](int32_t ratio, SourcePlan& source) {
    for (size_t i = 0; i < source.visible.size(); ++i) {
      source.visible[i] = std::min(p.plan.positions[i] / ratio + 1, source.visible.back());
    }
  });
}

void ScoreOnlyABlockOfRows(const Planning& p) {
  if (p.plan.length == 1) return;
  p.ForSources([&](int32_t ratio, SourcePlan& source) {
    for (int32_t& rows : source.visible)
      rows = std::min(rows, static_cast<int32_t>(p.plan.length) / ratio);
  });
}

void DropOpenGroup(const Planning& p) {
  p.ForSources(
      [](int32_t /*ratio*/, SourcePlan& source) { std::ranges::fill(source.open_slots, kNone); });
}

void KeepOneFixedTail(const Planning& p) {
  if (p.config.kv_sources.empty()) return;
  const int64_t tail = std::min(p.request.first_logit, p.request.feed_end - p.config.window);
  const int64_t first = std::clamp<int64_t>(tail - p.plan.start, 0, p.plan.length);
  for (int64_t n = p.config.kv_sources.back(); n < p.config.layer_count(); ++n) {
    p.plan.layers[n] = {p.config.layers[n].is_kv_source ? 0 : first, first, first};
  }
}

void StartEachBlockAtZero(const Planning& p) {
  p.MovePositions(
      [&](int32_t position) { return std::max(position - static_cast<int32_t>(p.plan.start), 0); });
}

void TurnByRowNumber(const Planning& p) {
  p.ForSources([](int32_t ratio, SourcePlan& source) {
    for (int32_t& position : source.row_positions) position /= ratio;
  });
}

void RoundPositions(const Planning& p) {
  p.MovePositions(
      [](int32_t position) { return static_cast<int32_t>(Bf(static_cast<float>(position))); });
}

}  // namespace

std::vector<Fault> PlanFaults() {
  return {
      InPlans("ratio2-capacity", "the row just past a ratio-2 table's first capacity is lost",
              LoseRowPastCapacity),
      InPlans("offset-overflow", "a row's byte offset wraps, here at 18 bits", WrapOffsets),
      InPlans("future-rows", "every query sees the compressed rows of its block's end",
              SeeFutureRows),
      InPlans("open-group-visible", "a query sees the row of its own unfinished pair",
              SeeOpenGroup),
      InPlans("block-local-index", "the indexer scores no more rows than the block makes",
              ScoreOnlyABlockOfRows),
      InPlans("open-group-dropped", "a block that ends inside a pair loses its first half",
              DropOpenGroup),
      InPlans("engram-border", "n-grams start anew in each block",
              [](const Planning& p) { p.plan.lookback = 0; }),
      InPlans("fixed-tail", "all late layers run on the same last window of a prompt",
              KeepOneFixedTail),
      InPlans("rope-offset", "each block is rotated as if it began at position 0",
              StartEachBlockAtZero),
      InPlans("rope-row-number", "a compressed row is rotated by its number, not its position",
              TurnByRowNumber),
      InPlans("rope-bf16", "positions go through bfloat16", RoundPositions),
  };
}

}  // namespace lockstep
