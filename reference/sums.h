// The loops in which the reference spends its time, each in its one order.
#ifndef LOCKSTEP_REFERENCE_SUMS_H_
#define LOCKSTEP_REFERENCE_SUMS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep::reference {

// Term i goes to partial sum i mod 16 by a fused multiply-add; the 16 are then folded by halves.
float Dot(std::span<const float> a, std::span<const float> b);
double Dot(std::span<const double> a, std::span<const double> b);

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
