// The loops in which the reference spends its time, each in its one order.
#ifndef LOCKSTEP_REFERENCE_SUMS_H_
#define LOCKSTEP_REFERENCE_SUMS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/matrix.h"

namespace lockstep::reference {

// Term i goes to partial sum i mod 16 by a fused multiply-add; the 16 are then folded by halves.
float Dot(std::span<const float> a, std::span<const float> b);
double Dot(std::span<const double> a, std::span<const double> b);
// Likewise with a row of a weight.
float Dot(const Matrix& w, int64_t row, std::span<const float> x);
double Dot(const Matrix& w, int64_t row, std::span<const double> x);

// Calls compute(i) for each i below `count`: on all cores, if each is a sum of so many terms that
// this pays.
void ForEachOutput(int64_t count, int64_t terms, const std::function<void(int64_t)>& compute);
// It pays from this many terms in all.
inline constexpr int64_t kLeastTermsForThreads = 1 << 20;

// sum[i] = fma(weight, x[i], sum[i]).
void AddScaled(float weight, std::span<const float> x, std::span<float> sum);
void AddScaled(double weight, std::span<const double> x, std::span<double> sum);

// Q4k rows as whole numbers, channel by channel.
struct WholeRows {
  std::vector<std::vector<int8_t>> doubled;  // By channel, then row: twice the e2m1 value.
  std::vector<std::vector<float>> scales;    // By group of 32 channels, then row.
};

// The dot products of the one row of `query` with the rows of `keys` from `first` on: exact within
// a group, then the groups in ascending order.
void IndexDots(const WholeRows& query, const WholeRows& keys, int64_t first, std::span<float> dots);

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_SUMS_H_
