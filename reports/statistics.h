// What can be said of noisy timings without assuming how the noise is distributed.
#ifndef LOCKSTEP_REPORTS_STATISTICS_H_
#define LOCKSTEP_REPORTS_STATISTICS_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace lockstep {

// A median, and a range that holds the true one with this probability.
struct Interval {
  double median = 0;
  double low = 0;
  double high = 0;
  double confidence = 0;
};

// The narrowest pair of order statistics with at least the `wanted` confidence. With too few values
// for that, the least and the greatest, and the confidence that those have. `values` is not empty.
Interval MedianInterval(std::vector<double> values, double wanted);

// Of a[i] / b[i], as far as both go. Timings taken side by side share most of their noise.
Interval RatioInterval(std::span<const double> a, std::span<const double> b, double wanted);

enum class Change { kFaster, kSame, kSlower, kUndecided };
std::string_view Name(Change change);

// The gate looks again after every round, and at many rows, so each look must be this sure.
inline constexpr double kGateConfidence = 0.995;

// `ratio` is of speeds, and `threshold` a share such as 0.05. It is the same if the whole interval
// is within the threshold. It has changed if the median is beyond it, and the whole interval beyond
// half of it.
Change ClassifyChange(const Interval& ratio, double threshold);

struct Tradeoff {
  double speed;
  double memory;
};
// Those that no other beats in one respect and matches in the other, by ascending memory.
std::vector<size_t> Front(std::span<const Tradeoff> points);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_STATISTICS_H_
