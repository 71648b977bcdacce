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

// A sign, an exponent and a mantissa as the upper half of a float. It is arithmetic on short
// integers, because a compiler does not vectorise a table.
template <int kMantissaBits, int kBias>
uint16_t UpperHalfOf(uint16_t sign, uint16_t magnitude) {
  constexpr int kShift = 7 - kMantissaBits;
  // A subnormal code is shifted until its leading 1 stands where a normal one's is implied.
  auto normal = static_cast<int16_t>(magnitude);
#pragma GCC unroll 3
  for (int step = 0; step < kMantissaBits; ++step) {
    normal = std::min<int16_t>(
        normal, static_cast<int16_t>((magnitude << (step + 1)) - ((step + 1) << kMantissaBits)));
  }
  const auto bits = static_cast<uint16_t>((normal << kShift) + ((127 - kBias) << 7));
  return sign | (magnitude == 0 ? 0 : bits);
}

// So many weights are decoded at a time.
constexpr int64_t kRun = 256;
using Halves = std::array<uint16_t, kRun>;

void DecodeE4m3(const uint8_t* __restrict codes, int64_t count, Halves& halves) {
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t magnitude = codes[i] & 0x7F;
    halves[i] =
        UpperHalfOf<3, 7>((codes[i] & 0x80) << 8, magnitude) | (magnitude == 0x7F ? 0x7FC0 : 0);
  }
}

void DecodeE2m1(const uint8_t* __restrict codes, int64_t count, Halves& halves) {
  for (int64_t i = 0; i < count / 2; ++i) {
    halves[2 * i] = UpperHalfOf<1, 1>((codes[i] & 0x08) << 12, codes[i] & 7);
    halves[2 * i + 1] = UpperHalfOf<1, 1>((codes[i] & 0x80) << 8, codes[i] >> 4 & 7);
  }
}

// For a row of whole groups that is not of float32.
float PackedDot(const Matrix& w, int64_t row, std::span<const float> x) {
  std::array<float, kStrides> partial{};
  Halves halves;
  const uint8_t* const bytes = w.RowValues(row);
  const uint8_t* const scales = w.quantised() ? w.RowScales(row) : nullptr;
  for (int64_t first = 0; first < w.cols; first += kRun) {
    const int64_t count = std::min(kRun, w.cols - first);
    if (w.format == Format::kBf16) {
      std::memcpy(halves.data(), bytes + 2 * first, 2 * count);
    } else if (w.format == Format::kFp4) {
      DecodeE2m1(bytes + first / 2, count, halves);
    } else {
      DecodeE4m3(bytes + first, count, halves);
    }
    for (uint64_t k = 0; k < static_cast<uint64_t>(count); k += kStrides) {
      const float scale = scales != nullptr ? kE8m0[scales[(first + k) / kGroup]] : 1;
#pragma GCC unroll 1
      for (size_t i = 0; i < kStrides; ++i) {
        const float weight = std::bit_cast<float>(uint32_t{halves[k + i]} << 16) * scale;
        partial[i] = std::fma(weight, x[first + k + i], partial[i]);
      }
    }
  }
  return Folded(partial);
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
  return w.format != Format::kF32 && w.cols % kGroup == 0 ? PackedDot(w, row, x)
                                                          : DotOfRow(w, row, x);
}

double Dot(const Matrix& w, int64_t row, std::span<const double> x) { return DotOfRow(w, row, x); }

void ForEachOutput(int64_t count, int64_t terms, const std::function<void(int64_t)>& compute) {
  static const int64_t cores = AvailableCores();
  const int64_t threads = std::clamp<int64_t>(2 * count * terms / kLeastTermsForThreads, 1, cores);
  const auto run_share = [&](int64_t share) {
    for (int64_t i = count * share / threads; i < count * (share + 1) / threads; ++i) compute(i);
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
