// How far logits with another rounding are from those of lockstep.
#ifndef LOCKSTEP_HARNESS_CASES_LOGIT_DISTANCE_H_
#define LOCKSTEP_HARNESS_CASES_LOGIT_DISTANCE_H_

#include <span>
#include <string>
#include <vector>

namespace lockstep {

// Of some rows, in Kullback-Leibler divergence. Either side may be log-probabilities.
class LogitDistance {
 public:
  // Beyond this multiple of the median that rounding alone makes, rounding is not the cause.
  static constexpr double kFailRatio = 6;

  void Add(std::span<const float> ours, std::span<const float> theirs);

  double MedianKl() const;

  double OtherTops() const { return other_tops_ / static_cast<double>(divergences_.size()); }
  // Its median as a multiple of that of `noise`.
  double Over(const LogitDistance& noise) const;
  std::string Text() const;

 private:
  std::vector<double> divergences_;  // Ascending.
  double other_tops_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_LOGIT_DISTANCE_H_
