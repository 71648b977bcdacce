#include "reference/sums.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>

#include "base/system.h"
#include "model/maths.h"
#include "model/quantiser.h"

// Plain x86-64 has no fused multiply-add and calls a function for each. The compiler makes further
// copies of these loops for the CPUs that have one. The bits are the same.
#if defined(__x86_64__) && !defined(__clang__)
#define LOCKSTEP_ALSO_FOR_FMA \
  __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define LOCKSTEP_ALSO_FOR_FMA
#endif

namespace lockstep::reference {
namespace {

template <typename Real>
Real Folded(std::array<Real, kStrides> partial) {
  for (size_t half = kStrides / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
  }
  return partial[0];
}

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
  return Folded(partial);
}

// The value of the code in the top `kBits` bits. It is arithmetic, because compilers do not
// vectorise tables. Where the exponent is 0, there is no leading 1, and the step is that of the
// exponent 1.
template <int kBits, int kMantissaBits, int kBias>
float ValueOf(uint32_t top) {
  constexpr float kLeastNormal = 2.F / (1 << kBias);
  constexpr uint32_t kMagnitude = ((1 << (kBits - 1)) - 1) << (23 - kMantissaBits);
  const uint32_t magnitude = top >> (9 - kBits + kMantissaBits) & kMagnitude;
  const auto if_normal = std::bit_cast<float>(magnitude + ((127 - kBias) << 23));
  const float if_subnormal = std::fma(2.F, if_normal, -kLeastNormal);
  const auto size =
      std::min(std::bit_cast<int32_t>(if_normal), std::bit_cast<int32_t>(if_subnormal));
  return std::bit_cast<float>(size | (top & 0x80000000));
}

float Fp4Dot(const uint8_t* __restrict bytes, const uint8_t* scales, std::span<const float> x) {
  std::array<float, kStrides> partial{};
  for (size_t first = 0; first < x.size(); first += kStrides) {
    const float scale = kE8m0[scales[first / kGroup]];
    uint32_t low = 0, high = 0;  // Eight codes each.
    std::memcpy(&low, bytes + first / 2, sizeof(low));
    std::memcpy(&high, bytes + first / 2 + sizeof(low), sizeof(high));
#pragma GCC unroll 1
    for (uint32_t i = 0; i < kStrides; ++i) {
      const float value = ValueOf<4, 1, 1>((i < 8 ? low : high) << (28 - i % 8 * 4));
      partial[i] = std::fma(value * scale, x[first + i], partial[i]);
    }
  }
  return Folded(partial);
}

// For a row of fp8 or bfloat16, whose columns are whole runs of whole groups.
template <Format kFormat, size_t kRun>
float PackedDot(const uint8_t* __restrict bytes, const uint8_t* scales, std::span<const float> x) {
  std::array<float, kStrides> partial{};
  std::array<uint8_t, kRun> largest{};  // Of e4m3's magnitudes, of which 0x7F is NaN.
  for (size_t first = 0; first < x.size(); first += kRun) {
    std::array<float, kRun> values;
    if constexpr (kFormat == Format::kBf16) {
      for (size_t i = 0; i < kRun; ++i) values[i] = DecodeBf16(bytes + 2 * (first + i));
    } else {
      for (size_t i = 0; i < kRun; ++i) {
        values[i] = ValueOf<8, 3, 7>(uint32_t{bytes[first + i]} << 24);
        largest[i] = std::max<uint8_t>(largest[i], bytes[first + i] & 0x7F);
      }
    }
#pragma GCC unroll 8
    for (size_t k = 0; k < kRun; k += kStrides) {
      const float scale = kFormat == Format::kBf16 ? 1 : kE8m0[scales[first / kGroup + k / kGroup]];
#pragma GCC unroll 1
      for (size_t i = 0; i < kStrides; ++i)
        partial[i] = std::fma(values[k + i] * scale, x[first + k + i], partial[i]);
    }
  }
  uint8_t most = 0;
  for (const uint8_t magnitude : largest) most = std::max(most, magnitude);
  return most == 0x7F ? kNan : Folded(partial);
}

template <size_t kRun>
float PackedDot(const Matrix& w, int64_t row, std::span<const float> x) {
  const uint8_t* const bytes = w.RowValues(row);
  if (w.format == Format::kBf16) return PackedDot<Format::kBf16, kRun>(bytes, nullptr, x);
  if (w.format == Format::kFp4) return Fp4Dot(bytes, w.RowScales(row), x);
  return PackedDot<Format::kFp8, kRun>(bytes, w.RowScales(row), x);
}

template <typename Real>
Real DotOfRow(const Matrix& w, int64_t row, std::span<const Real> x) {
  std::vector<float> values(w.cols);
  w.ReadRow(row, values);
  return Dot(std::vector<Real>(values.begin(), values.end()), x);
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

LOCKSTEP_ALSO_FOR_FMA float Dot(const Matrix& w, int64_t row, std::span<const float> x) {
  if (w.format == Format::kF32 || w.cols % kGroup != 0) return DotOfRow(w, row, x);
  return w.cols % (4 * kGroup) == 0 ? PackedDot<4 * kGroup>(w, row, x)
                                    : PackedDot<kGroup>(w, row, x);
}

double Dot(const Matrix& w, int64_t row, std::span<const double> x) { return DotOfRow(w, row, x); }

void ForEachOutput(int64_t count, int64_t terms, const std::function<void(int64_t)>& compute) {
  static const int64_t cores = AvailableCores();
  const int64_t threads = std::clamp<int64_t>(2 * count * terms / kLeastTermsForThreads, 1, cores);
  const auto run_share = [&](int64_t share) {
    const int64_t end = count * (share + 1) / threads;
    for (int64_t i = count * share / threads; i < end; ++i) compute(i);
  };
  std::vector<std::future<void>> others;
  for (int64_t share = 1; share < threads; ++share) others.push_back(std::async(run_share, share));
  run_share(0);
  for (std::future<void>& other : others) other.get();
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
