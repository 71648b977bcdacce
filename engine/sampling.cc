#include "engine/sampling.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "model/maths.h"
#include "model/random.h"

namespace lockstep {
namespace {

// Weights are integers, so that their sums have no order. 2^24 of them fit into 64 bits.
constexpr int kTopWeightBits = 38;

// 2^38 e^x for x up to 0, to about 1e-5. Exp() would do, but where the compiler may not assume a
// fused multiply-add it is made of library calls, which take longer than a small model's step.
uint64_t WeightAt(float x) {
  const float halvings = std::min(-x * kLog2E, kTopWeightBits + 2.F);
  const auto whole = static_cast<int>(halvings);
  const float rest = (static_cast<float>(whole) - halvings) / kLog2E;
  float sum = 0;
  for (const float term : kExpSeries) sum = sum * rest + term;
  return static_cast<int64_t>(sum * static_cast<float>(int64_t{1} << kTopWeightBits)) >> whole;
}

// The tokens that may be drawn.
class Urn {
 public:
  Urn(std::span<const float> logits, float top, float temperature)
      : logits_(logits), weights_(logits.size()) {
    std::ranges::transform(logits, weights_.begin(),
                           [&](float logit) { return WeightAt((logit - top) / temperature); });
  }

  uint64_t weight() const { return std::reduce(weights_.begin(), weights_.end()); }

  int32_t Draw(uint64_t bits) const {
    auto left = static_cast<uint64_t>(__uint128_t{bits} * weight() >> 64);
    int32_t token = 0;
    while (left >= weights_[token]) left -= weights_[token++];
    return token;
  }

  void KeepThoseLikelierThan(int32_t token) {
    for (int32_t id = 0; id < std::ssize(weights_); ++id)
      weights_[id] *= IsLikelier(id, token) ? 1 : 0;
  }

  void KeepLikeliest(int64_t count) {
    std::vector<int32_t> ids(weights_.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::partial_sort(ids.begin(), ids.begin() + count + 1, ids.end(),
                      [&](int32_t a, int32_t b) { return IsLikelier(a, b); });
    KeepThoseLikelierThan(ids[count]);
  }

 private:
  bool IsLikelier(int32_t a, int32_t b) const {
    return a < b ? logits_[a] >= logits_[b] : logits_[a] > logits_[b];
  }

  std::span<const float> logits_;
  std::vector<uint64_t> weights_;
};

}  // namespace

void CheckSampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0 && sampling.temperature <= 100))
    Refuse("the temperature is {}, but must be from 0 to 100", sampling.temperature);
  if (!(sampling.top_p >= 0 && sampling.top_p <= 1))
    Refuse("top_p is {}, but must be from 0 to 1", sampling.top_p);
  if (sampling.top_k < 0) Refuse("top_k is {}, but must be 0 or more", sampling.top_k);
}

int32_t ChooseToken(std::span<const float> logits, const Sampling& sampling, int64_t position) {
  CheckSampling(sampling);
  const auto top = std::ranges::max_element(logits);
  if (top == logits.end() || !std::isfinite(*top) ||
      std::ranges::any_of(logits, [](float x) { return std::isnan(x); }))
    Refuse("the logits for position {} are not finite; are the weights intact?", position);
  const auto temperature = static_cast<float>(sampling.temperature);
  if (temperature == 0) return static_cast<int32_t>(top - logits.begin());

  Urn urn(logits, *top, temperature);
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) urn.KeepLikeliest(sampling.top_k);
  const double enough = std::max(sampling.top_p * static_cast<double>(urn.weight()), 1.0);
  // A token is within top_p unless the likelier ones are enough, and then they alone stay. That
  // needs no sorting, and seldom a second draw.
  for (Random random(sampling.seed, fmt::format("token {}", position));;) {
    const int32_t token = urn.Draw(random.Bits());
    if (sampling.top_p == 1) return token;
    urn.KeepThoseLikelierThan(token);
    if (static_cast<double>(urn.weight()) < enough) return token;
  }
}

}  // namespace lockstep
