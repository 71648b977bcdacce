#include "engine/shards/shard.h"

#include <numeric>
#include <sstream>

#include "base/error.h"

namespace lockstep {

std::vector<int64_t> ShardStarts(const std::string& layout, int64_t experts, int64_t ranks) {
  std::vector<double> ends;
  std::istringstream counts(layout);
  for (double count = 0; counts >> count; counts.ignore()) ends.push_back(count);
  if (layout == "even") ends.assign(ranks, 1);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (ends.empty() || !(ends.back() > 0 && ends.back() < 1e12))
    Refuse("DSV41_EP_SHARDS is '{}', but its counts must add up to between 1 and 10^12",
           Excerpt(layout));
  std::vector<int64_t> starts = {0};
  for (const double end : ends)
    starts.push_back(DivideUp(std::llround(end) * experts, std::llround(ends.back())));
  return starts;
}

Shard::Shard(const Config& config, const Weights& weights, int64_t first, int64_t end,
             Backend& backend)
    : backend_(backend),
      constants_(backend),
      first_(first),
      count_(end - first),
      limit_(SwigluLimit(config)) {
  std::vector<Matrix> all;
  for (const LayerWeights& layer : weights.layers) {
    for (const auto part : {&ExpertWeights::w1, &ExpertWeights::w2, &ExpertWeights::w3}) {
      for (int64_t e = first; e < end; ++e)
        all.push_back(constants_.Shared(layer.experts[e].*part));
    }
  }
  const Matrix* const kept = constants_.Keep(all);
  for (int64_t n = 0; n < config.layer_count(); ++n) tables_.push_back(kept + 3 * n * count_);
}

void Shard::Run(int64_t layer, const ExpertBuffers& b, int64_t first_slot, int64_t end_slot) const {
  if (first_slot == end_slot) return;
  const op::IdsIn bounds = b.bounds.From(first_).First(count_ + 1);
  const Matrix* const w1 = tables_[layer];
  backend_.Run(op::ExpertProduct{w1, bounds, b.x8, b.slot_tokens.data, b.gated});
  backend_.Run(op::ExpertProduct{w1 + 2 * count_, bounds, b.x8, b.slot_tokens.data, b.up});
  backend_.Run(op::Swiglu{limit_, b.slot_weights[first_slot], b.up.First(end_slot).From(first_slot),
                          b.gated.First(end_slot).From(first_slot)});
  backend_.Run(op::ExpertProduct{w1 + count_, bounds, b.gated, nullptr, b.routed});
}

}  // namespace lockstep
