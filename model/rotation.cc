#include "model/rotation.h"

#include <numbers>

namespace lockstep {

// Every step rounds to float32, as the vendor's does: rounding once gives other frequencies.
std::vector<float> Frequencies(const Config& config, bool compressed) {
  if (compressed && config.kv_sources.empty()) return {};
  const double log_theta = Log(compressed ? config.compress_rope_theta : config.rope_theta);
  const auto width = static_cast<double>(config.rope_dim);
  std::vector<float> frequencies(config.rope_dim / 2);
  for (int64_t i = 0; i < std::ssize(frequencies); ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
    frequencies[i] = 1 / static_cast<float>(Exp(exponent * log_theta));
  }
  if (!compressed) return frequencies;

  const auto pair_with = [&](double turns) {
    return width * Log(config.yarn_context / (2 * std::numbers::pi * turns)) / (2 * log_theta);
  };
  const double low = std::max(std::floor(pair_with(config.yarn_beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_with(config.yarn_beta_slow)), width - 1);
  const auto span = static_cast<float>(std::max(high - low, 0.001));
  for (int64_t i = 0; i < std::ssize(frequencies); ++i) {
    const float ramp = (static_cast<float>(i) - static_cast<float>(low)) / span;
    const float kept = 1 - std::clamp(ramp, 0.F, 1.F);
    const float plain = frequencies[i];
    frequencies[i] = plain / static_cast<float>(config.yarn_factor) * (1 - kept) + plain * kept;
  }
  return frequencies;
}

}  // namespace lockstep
