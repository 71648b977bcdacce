#include "reports/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace lockstep {

Interval MedianInterval(std::vector<double> values, double wanted) {
  LOCKSTEP_ASSERT(!values.empty());
  std::ranges::sort(values);
  const size_t n = values.size();
  const auto count = static_cast<double>(n);
  // The chance that exactly k of the values lie below the true median.
  const auto chance = [&](size_t k) {
    const auto below = static_cast<double>(k);
    return std::exp(std::lgamma(count + 1) - std::lgamma(below + 1) -
                    std::lgamma(count - below + 1) - count * std::log(2));
  };
  size_t left_out = 0;
  double confidence = 1 - 2 * chance(0);
  while (2 * (left_out + 1) < n && confidence - 2 * chance(left_out + 1) >= wanted)
    confidence -= 2 * chance(++left_out);
  return {(values[(n - 1) / 2] + values[n / 2]) / 2, values[left_out], values[n - 1 - left_out],
          std::max(confidence, 0.0)};
}

Interval RatioInterval(std::span<const double> a, std::span<const double> b, double wanted) {
  std::vector<double> ratios(std::min(a.size(), b.size()));
  for (size_t i = 0; i < ratios.size(); ++i) ratios[i] = a[i] / b[i];
  return MedianInterval(std::move(ratios), wanted);
}

std::string_view Name(Change change) {
  return std::array{"faster", "same", "slower", "undecided"}[static_cast<size_t>(change)];
}

Change ClassifyChange(const Interval& ratio, double threshold) {
  if (ratio.confidence < kGateConfidence) return Change::kUndecided;
  if (ratio.low >= 1 - threshold && ratio.high <= 1 + threshold) return Change::kSame;
  if (ratio.median < 1 - threshold && ratio.high < 1 - threshold / 2) return Change::kSlower;
  if (ratio.median > 1 + threshold && ratio.low > 1 + threshold / 2) return Change::kFaster;
  return Change::kUndecided;
}

std::vector<size_t> Front(std::span<const Tradeoff> points) {
  std::vector<size_t> order(points.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(points[i].memory, -points[i].speed); });
  std::vector<size_t> front;
  for (const size_t i : order) {
    if (front.empty() || points[i].speed > points[front.back()].speed) front.push_back(i);
  }
  return front;
}

}  // namespace lockstep
