#include "harness/cases/locate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/units.h"

namespace lockstep {
namespace {

std::vector<float> IdsAsBits(std::span<const int32_t> ids) {
  std::vector<float> bits(ids.size());
  std::ranges::copy(BytesOf(ids), WritableBytesOf(bits).begin());
  return bits;
}

}  // namespace

void FeedRecord::See(const Site& site, std::span<float> values) {
  seen_[{site.stage, site.layer, site.index}].assign(values.begin(), values.end());
}

void FeedRecord::See(const Site& site, std::span<int32_t> values) {
  seen_[{site.stage, site.layer, site.index}] = IdsAsBits(values);
}

class FeedRecord::StageDiffer final : public Tap {
 public:
  StageDiffer(const Config& config, const FeedRecord& record) : config_(config), record_(record) {}

  void See(const Site& site, std::span<float> values) override { Compare(site, false, values); }
  void See(const Site& site, std::span<int32_t> values) override {
    Compare(site, true, IdsAsBits(values));
  }

  std::optional<Mismatch> first;
  DifferenceMap map;

 private:
  void Compare(const Site& site, bool integer, std::span<const float> expected) {
    const auto got = record_.seen_.find({site.stage, site.layer, site.index});
    if (got == record_.seen_.end()) return;
    map.Add(PositionOf(config_, site), site.layer, integer, got->second, expected);
    const auto mismatch = StageMismatch(config_, site, integer, got->second, expected);
    if (mismatch && (!first || mismatch->IsBefore(*first))) first = mismatch;
  }

  const Config& config_;
  const FeedRecord& record_;
};

std::optional<Mismatch> FeedRecord::FirstMismatch(const Model& model, const State& before,
                                                  std::span<const int32_t> tokens) const {
  const auto reference =
      Reference::Make(*model.checkpoint, model.revision, Numerics::kPublished, before);
  StageDiffer comparison(model.config(), *this);
  // A few positions more show how the difference spreads.
  constexpr int64_t kStepsAfter = 16;
  for (const int32_t token : tokens) {
    if (comparison.first &&
        reference->position() > comparison.first->location.position + kStepsAfter)
      break;
    reference->Step(token, &comparison);
  }
  if (comparison.first) comparison.map.AddTo(comparison.first->location);
  return comparison.first;
}

std::string Surroundings(const Config& config, const Knobs& knobs, const Location& location,
                         int64_t start, int64_t count) {
  const int64_t p = location.position;
  if (p < 0) return "";
  std::vector<std::string> facts;
  if (count > 0) {
    facts.push_back(p < start ? "before the block"
                              : fmt::format("token {} of {} in its block",
                                            WithCommas(p - start + 1), WithCommas(count)));
  }
  if (count > knobs.chunk_tokens && p >= start) {
    facts.push_back(
        fmt::format("token {} of its chunk", WithCommas((p - start) % knobs.chunk_tokens + 1)));
  }
  std::set<int64_t> ratios;
  for (const LayerConfig& layer : config.layers) {
    if (layer.ratio > 1) ratios.insert(layer.ratio);
  }
  for (const int64_t r : ratios) {
    facts.push_back(r == 2 ? (p % 2 == 0 ? "the first of its pair" : "the second of its pair")
                           : fmt::format("token {} in its group of {}", p % r + 1, r));
  }
  facts.push_back(fmt::format("slot {} of a ring of {}{}", p % config.window, config.window,
                              p < config.window ? " that has not wrapped" : ""));
  // A group that the capacity cuts off closes up to a ratio later.
  const int64_t capacity = knobs.prealloc_tokens;
  const int64_t slack = ratios.empty() ? 1 : *ratios.rbegin();
  if (count > 0 && capacity > 0 && start < capacity + slack && start + count > capacity) {
    facts.push_back(
        fmt::format("the first block after growth past a capacity of {}", WithCommas(capacity)));
  }
  return fmt::format("{}", fmt::join(facts, "; "));
}

}  // namespace lockstep
