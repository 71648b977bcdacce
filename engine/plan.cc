#include "engine/plan.h"

#include <algorithm>

#include "base/error.h"
#include "model/maths.h"

namespace lockstep {
namespace {

void Add(std::vector<int32_t>& list, int64_t value) { list.push_back(static_cast<int32_t>(value)); }

void PlanWindow(int64_t window, int64_t max_reject, BlockPlan& plan) {
  const int64_t history = window - 1;
  const int64_t ring = window + max_reject;
  for (int64_t p = plan.start - history; p < plan.start; ++p) {
    Add(plan.history_slots, p < 0 ? kNone : p % ring);
  }
  for (int64_t i = 0; i < plan.length; ++i) {
    const int64_t p = plan.start + i;
    Add(plan.positions, p);
    Add(plan.window_begin, history + i - std::min(p, history));
    Add(plan.window_end, history + i + 1);
    Add(plan.ring_slots, i + ring < plan.length ? kNone : p % ring);
  }
}

SourcePlan PlanSource(int64_t ratio, int64_t start, int64_t length, int64_t max_reject) {
  SourcePlan plan;
  const int64_t end = start + length;
  const int64_t closed_rows = end / ratio;
  const int64_t closed_for_good = std::max<int64_t>(end - max_reject, 0) / ratio;
  const int64_t ring = ratio + max_reject;
  for (int64_t p = start; p < end; ++p) {
    Add(plan.visible, (p + 1) / ratio);
    Add(plan.open_slots, p / ratio < closed_for_good ? kNone : p % ring);
  }
  for (int64_t row = start / ratio; row < start / ratio + DivideUp(length, ratio); ++row) {
    const bool closes = row < closed_rows;
    Add(plan.rows, closes ? row : kNone);
    Add(plan.row_positions, row * ratio);
    for (int64_t p = row * ratio; p < (row + 1) * ratio; ++p) {
      // An unused group is computed from the first token, and thrown away.
      Add(plan.members, !closes ? 0 : p >= start ? p - start : ~(p % ring));
    }
  }
  return plan;
}

int64_t WithinBlock(const BlockRequest& request, int64_t position) {
  return std::clamp<int64_t>(position - request.start, 0, request.length);
}

// A state has W context rows. Only tokens with logits can be rejected, and each needs one more.
int64_t FirstContextRow(const Config& config, const BlockRequest& request) {
  const int64_t last_window = request.feed_end - config.window;
  return std::clamp(request.first_logit, last_window - request.max_reject, last_window);
}

void PlanContextRows(const Config& config, const BlockRequest& request, BlockPlan& plan) {
  const int64_t ring = config.window + 1 + request.max_reject;
  plan.first_context = WithinBlock(request, FirstContextRow(config, request));
  for (int64_t i = 0; i < plan.length; ++i)
    Add(plan.context_slots, i < plan.first_context ? kNone : (plan.start + i) % ring);
}

// From the last kv source on, a layer reaches later positions only through its window. So each is
// needed W - 1 positions earlier than the one above it, and no earlier.
std::vector<LayerPlan> PlanLayers(const Config& config, const BlockRequest& request) {
  std::vector<LayerPlan> layers(config.layers.size());
  int64_t needed_from = request.first_logit;
  for (int64_t n = config.layer_count() - 1; n >= 0; --n) {
    layers[n].first_query = WithinBlock(request, needed_from);
    needed_from -= config.window - 1;
    layers[n].first_row = WithinBlock(request, needed_from);
    if (std::ranges::count(config.draft.targets, n) > 0)
      needed_from = std::min(needed_from, FirstContextRow(config, request));
    if (config.layers[n].is_kv_source) needed_from = 0;
    layers[n].first_input = WithinBlock(request, needed_from);
  }
  return layers;
}

}  // namespace

int64_t LateLayersReach(const Config& config) {
  const int64_t first = config.kv_sources.empty() ? 0 : config.kv_sources.back();
  return (config.layer_count() - first) * (config.window - 1) + (config.has_draft() ? 1 : 0);
}

BlockPlan PlanBlock(const Config& config, const BlockRequest& request) {
  LOCKSTEP_ASSERT(request.start >= 0 && request.length > 0);
  LOCKSTEP_ASSERT(request.start + request.length <= request.feed_end);
  LOCKSTEP_ASSERT(request.first_logit <= request.feed_end);
  BlockPlan plan;
  plan.start = request.start;
  plan.length = request.length;
  plan.first_logit = WithinBlock(request, request.first_logit);
  plan.lookback = std::min(request.start, config.ngram - 1);
  PlanWindow(config.window, request.max_reject, plan);
  for (const int64_t layer : config.kv_sources) {
    plan.sources.push_back(
        PlanSource(config.layers[layer].ratio, plan.start, plan.length, request.max_reject));
  }
  plan.layers = PlanLayers(config, request);
  if (config.has_draft()) PlanContextRows(config, request, plan);
  return plan;
}

// Every place sees the context rows and all places, and none enters a ring.
BlockPlan PlanDraft(const Config& config, int64_t position, int64_t context_rows,
                    int64_t max_reject) {
  BlockPlan plan;
  plan.start = position;
  plan.length = config.draft.places;
  plan.draft = true;
  plan.layers.resize(config.draft.stages);
  PlanWindow(config.window + 1, max_reject, plan);
  std::ranges::fill(std::span(plan.history_slots).first(config.window - context_rows), kNone);
  std::ranges::fill(plan.window_begin, config.window - context_rows);
  std::ranges::fill(plan.window_end, config.window + plan.length);
  std::ranges::fill(plan.ring_slots, kNone);
  return plan;
}

}  // namespace lockstep
