#include "reference/sums.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "model/maths.h"
#include "model/quantiser.h"

// Plain x86-64 has no fused multiply-add and calls a function for each. The compiler makes a second
// copy of these loops for the CPUs that have one. The bits are the same.
#if defined(__x86_64__) && !defined(__clang__)
#define LOCKSTEP_ALSO_FOR_FMA __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#else
#define LOCKSTEP_ALSO_FOR_FMA
#endif

namespace lockstep::reference {
namespace {

template <typename Real>
Real StridedDot(std::span<const Real> a, std::span<const Real> b) {
  std::array<Real, kStrides> partial{};
  size_t first = 0;
  for (; first + kStrides <= a.size(); first += kStrides) {
#pragma GCC unroll 1  // Unrolled early, it is not vectorised.
    for (size_t i = 0; i < kStrides; ++i)
      partial[i] = std::fma(a[first + i], b[first + i], partial[i]);
  }
  for (size_t i = 0; first + i < a.size(); ++i) {
    partial[i] = std::fma(a[first + i], b[first + i], partial[i]);
  }
  for (size_t half = kStrides / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
  }
  return partial[0];
}

void AddFour(std::array<int16_t, 4> q, std::array<const int8_t*, 4> k, std::span<int16_t> sums) {
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = static_cast<int16_t>(sums[i] + q[0] * k[0][i] + q[1] * k[1][i] + q[2] * k[2][i] +
                                   q[3] * k[3][i]);
  }
}

}  // namespace

LOCKSTEP_ALSO_FOR_FMA float Dot(std::span<const float> a, std::span<const float> b) {
  return StridedDot(a, b);
}

LOCKSTEP_ALSO_FOR_FMA double Dot(std::span<const double> a, std::span<const double> b) {
  return StridedDot(a, b);
}

LOCKSTEP_ALSO_FOR_FMA void AddScaled(float weight, std::span<const float> x, std::span<float> sum) {
  for (size_t i = 0; i < x.size(); ++i) sum[i] = std::fma(weight, x[i], sum[i]);
}

void AddScaled(double weight, std::span<const double> x, std::span<double> sum) {
  for (size_t i = 0; i < x.size(); ++i) sum[i] = std::fma(weight, x[i], sum[i]);
}

LOCKSTEP_ALSO_FOR_FMA void IndexDots(const WholeRows& query, const WholeRows& keys, int64_t first,
                                     std::span<float> dots) {
  std::ranges::fill(dots, 0);
  for (size_t g = 0; g < query.scales.size(); ++g) {
    std::vector<int16_t> whole(dots.size());  // At most 32 x 12 x 12.
    for (size_t channel = g * kGroup; channel < (g + 1) * kGroup; channel += 4) {
      const auto q = [&](size_t i) { return int16_t{query.doubled[channel + i][0]}; };
      const auto k = [&](size_t i) { return &keys.doubled[channel + i][first]; };
      AddFour({q(0), q(1), q(2), q(3)}, {k(0), k(1), k(2), k(3)}, whole);
    }
    const float unit = query.scales[g][0] / 4;
    const float* const scales = &keys.scales[g][first];
    for (size_t row = 0; row < dots.size(); ++row) {
      dots[row] = std::fma(static_cast<float>(whole[row]), unit * scales[row], dots[row]);
    }
  }
}

}  // namespace lockstep::reference
