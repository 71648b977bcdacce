#include "reference/sums.h"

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

LOCKSTEP_ALSO_FOR_FMA void IndexDots(const WholeRows& query, const WholeRows& keys,
                                     std::span<float> dots) {
  const size_t groups = query.scales.size();
  for (size_t row = 0; row < dots.size(); ++row) {
    float dot = 0;
    for (size_t g = 0; g < groups; ++g) {
      const int8_t* const q = &query.doubled[g * kGroup];
      const int8_t* const k = &keys.doubled[(row * groups + g) * kGroup];
      int16_t whole = 0;  // At most 32 x 12 x 12.
      for (size_t i = 0; i < kGroup; ++i) whole = static_cast<int16_t>(whole + q[i] * k[i]);
      const float unit = query.scales[g] / 4 * keys.scales[row * groups + g];
      dot = std::fma(static_cast<float>(whole), unit, dot);
    }
    dots[row] = dot;
  }
}

}  // namespace lockstep::reference
