// The loops in which the reference spends its time, each in its one order.
#ifndef LOCKSTEP_REFERENCE_SUMS_H_
#define LOCKSTEP_REFERENCE_SUMS_H_

#include <cstdint>
#include <span>

namespace lockstep::reference {

// Term i goes to partial sum i mod 16 by a fused multiply-add; the 16 are then folded by halves.
float Dot(std::span<const float> a, std::span<const float> b);
double Dot(std::span<const double> a, std::span<const double> b);

// sum[i] = fma(weight, x[i], sum[i]).
void AddScaled(float weight, std::span<const float> x, std::span<float> sum);
void AddScaled(double weight, std::span<const double> x, std::span<double> sum);

// Q4k rows as whole numbers: each e2m1 value doubled, and a scale for each 32.
struct WholeRows {
  std::span<const int8_t> doubled;
  std::span<const float> scales;
};

// The dot product of the one row of `query` with each row of `keys`: exact within a group of 32,
// then the groups in ascending order.
void IndexDots(const WholeRows& query, const WholeRows& keys, std::span<float> dots);

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_SUMS_H_
