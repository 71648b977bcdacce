#include "harness/cases/logit_distance.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

std::vector<double> LogProbabilities(std::span<const float> logits) {
  const double peak = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  std::vector<double> values(logits.begin(), logits.end());
  for (double& value : values) value -= peak + std::log(total);
  return values;
}

double Divergence(std::span<const float> ours, std::span<const float> theirs) {
  const std::vector<double> p = LogProbabilities(ours);
  const std::vector<double> q = LogProbabilities(theirs);
  double divergence = 0;
  for (size_t i = 0; i < p.size(); ++i) divergence += std::exp(p[i]) * (p[i] - q[i]);
  return std::isnan(divergence) ? HUGE_VAL : divergence;
}

}  // namespace

void LogitDistance::Add(std::span<const float> ours, std::span<const float> theirs) {
  const double divergence = Divergence(ours, theirs);
  divergences_.insert(std::ranges::upper_bound(divergences_, divergence), divergence);
  other_tops_ += std::ranges::max_element(ours) - ours.begin() !=
                         std::ranges::max_element(theirs) - theirs.begin()
                     ? 1
                     : 0;
}

double LogitDistance::MedianKl() const { return divergences_.at(divergences_.size() / 2); }

double LogitDistance::Over(const LogitDistance& noise) const {
  return MedianKl() / std::max(noise.MedianKl(), 1e-6);
}

std::string LogitDistance::Text() const {
  return fmt::format("a median KL of {:.2g} and {:.0f}% other top tokens", MedianKl(),
                     100 * OtherTops());
}

}  // namespace lockstep
