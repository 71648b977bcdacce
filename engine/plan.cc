#include "engine/plan.h"

#include <algorithm>

#include "base/error.h"
#include "model/maths.h"

namespace lockstep {
namespace {

void Add(std::vector<int32_t>& list, int64_t value) { list.push_back(static_cast<int32_t>(value)); }

void PlanWindow(int64_t window, BlockPlan& plan) {
  const int64_t history = window - 1;
  for (int64_t p = plan.start - history; p < plan.start; ++p) {
    Add(plan.history_slots, p < 0 ? kNone : p % window);
  }
  for (int64_t i = 0; i < plan.length; ++i) {
    const int64_t p = plan.start + i;
    Add(plan.positions, p);
    Add(plan.window_begin, history + i - std::min(p, history));
    Add(plan.window_end, history + i + 1);
    Add(plan.ring_slots, i + window < plan.length ? kNone : p % window);
  }
}

SourcePlan PlanSource(int64_t ratio, int64_t start, int64_t length) {
  SourcePlan plan;
  const int64_t end = start + length;
  const int64_t closed_rows = end / ratio;
  for (int64_t p = start; p < end; ++p) {
    Add(plan.visible, (p + 1) / ratio);
    Add(plan.open_slots, p / ratio < closed_rows ? kNone : p % ratio);
  }
  for (int64_t row = start / ratio; row < start / ratio + DivideUp(length, ratio); ++row) {
    const bool closes = row < closed_rows;
    Add(plan.rows, closes ? row : kNone);
    Add(plan.row_positions, row * ratio);
    for (int64_t p = row * ratio; p < (row + 1) * ratio; ++p) {
      // An unused group is computed from the first token, and thrown away.
      Add(plan.members, !closes ? 0 : p >= start ? p - start : ~(p % ratio));
    }
  }
  return plan;
}

// From the last kv source on, a layer reaches later positions only through its window. So each is
// needed W - 1 positions earlier than the one above it, and no earlier.
std::vector<LayerPlan> PlanLayers(const Config& config, const BlockRequest& request) {
  const auto within_block = [&](int64_t position) {
    return std::clamp<int64_t>(position - request.start, 0, request.length);
  };
  std::vector<LayerPlan> layers(config.layers.size());
  int64_t needed_from = request.first_logit;
  for (int64_t n = config.layer_count() - 1; n >= 0; --n) {
    layers[n].first_query = within_block(needed_from);
    needed_from -= config.window - 1;
    layers[n].first_row = within_block(needed_from);
    if (config.layers[n].is_kv_source) needed_from = 0;
    layers[n].first_input = within_block(needed_from);
  }
  return layers;
}

}  // namespace

int64_t LateLayersReach(const Config& config) {
  const int64_t first = config.kv_sources.empty() ? 0 : config.kv_sources.back();
  return (config.layer_count() - first) * (config.window - 1);
}

BlockPlan PlanBlock(const Config& config, const BlockRequest& request) {
  LOCKSTEP_ASSERT(request.start >= 0 && request.length > 0);
  LOCKSTEP_ASSERT(request.start + request.length <= request.feed_end);
  LOCKSTEP_ASSERT(request.first_logit <= request.feed_end);
  BlockPlan plan;
  plan.start = request.start;
  plan.length = request.length;
  plan.first_logit = std::clamp<int64_t>(request.first_logit - request.start, 0, request.length);
  plan.lookback = std::min(request.start, config.ngram - 1);
  PlanWindow(config.window, plan);
  for (const int64_t layer : config.kv_sources) {
    plan.sources.push_back(PlanSource(config.layers[layer].ratio, plan.start, plan.length));
  }
  plan.layers = PlanLayers(config, request);
  return plan;
}

}  // namespace lockstep
