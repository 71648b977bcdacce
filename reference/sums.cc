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

// a(i) gives the first factor of term i.
template <typename Real, typename A>
Real StridedDot(const A& a, std::span<const Real> b) {
  std::array<Real, kStrides> partial{};
  size_t first = 0;
  for (; first + kStrides <= b.size(); first += kStrides) {
#pragma GCC unroll 1  // Unrolled early, it is not vectorised.
    for (size_t i = 0; i < kStrides; ++i)
      partial[i] = std::fma(a(first + i), b[first + i], partial[i]);
  }
  for (size_t i = 0; first + i < b.size(); ++i) {
    partial[i] = std::fma(a(first + i), b[first + i], partial[i]);
  }
  return Folded(partial);
}

float Bf16Dot(const uint8_t* bytes, std::span<const float> x) {
  const auto weight = [bytes](size_t i) {
    uint16_t code = 0;
    std::memcpy(&code, bytes + i * sizeof(code), sizeof(code));
    return std::bit_cast<float>(uint32_t{code} << 16);
  };
  return StridedDot(weight, x);
}

// Each of these holds the next 16 codes of a row. Compilers vectorise no table, so Bits(i) moves
// code i to where a float has its sign, the low end of its exponent and the top of its mantissa.
// That float times kFactor is the code's value.

struct Fp8Codes {
  static constexpr float kFactor = 0x1p120F;
  std::array<uint32_t, 4> words;

  uint32_t Bits(uint32_t i) const {
    const auto [a, b, c, d] = words;
    const uint32_t first = i < 8 ? a : c;
    const uint32_t second = i < 8 ? b : d;
    const uint32_t at_top = (i % 8 < 4 ? first : second) << (24 - i % 4 * 8);
    return static_cast<int32_t>(at_top) >> 4 & 0x87F00000;
  }
};

struct Fp4Codes {
  static constexpr float kFactor = 0x1p125F;
  std::array<uint32_t, 2> words;

  uint32_t Bits(uint32_t i) const {
    const auto [a, b] = words;
    const int32_t moved = static_cast<int32_t>((i < 8 ? a : b) << (28 - i % 8 * 4)) >> 6;
    // The sum doubles the float. The code of 0.5 is common, and would otherwise be a subnormal,
    // which some CPUs are slow to multiply.
    return (moved & 0x81C00000) + std::min(moved & 0x01C00000, 0x00800000);
  }
};

// For a row of whole groups. The sum is not finite if a scale times kFactor overflows.
template <typename Codes>
float PackedDot(const uint8_t* bytes, const uint8_t* scales, std::span<const float> x) {
  std::array<float, kStrides> partial{};
  for (size_t first = 0; first < x.size(); first += kGroup) {
    const float scale = kE8m0[scales[first / kGroup]] * Codes::kFactor;
#pragma GCC unroll 2
    for (size_t k = 0; k < kGroup; k += kStrides, bytes += sizeof(Codes)) {
      Codes codes;
      std::memcpy(&codes, bytes, sizeof(codes));
#pragma GCC unroll 1
      for (uint32_t i = 0; i < kStrides; ++i) {
        const float weight = std::bit_cast<float>(codes.Bits(i)) * scale;
        partial[i] = std::fma(weight, x[first + k + i], partial[i]);
      }
    }
  }
  return Folded(partial);
}

bool HasNan(std::span<const uint8_t> e4m3) {
  uint8_t most = 0;
  for (const uint8_t code : e4m3) most = std::max<uint8_t>(most, code & 0x7F);
  return most == 0x7F;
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
  return StridedDot([a](size_t i) { return a[i]; }, b);
}

LOCKSTEP_ALSO_FOR_FMA double Dot(std::span<const double> a, std::span<const double> b) {
  return StridedDot([a](size_t i) { return a[i]; }, b);
}

LOCKSTEP_ALSO_FOR_FMA float Dot(const Matrix& w, int64_t row, std::span<const float> x) {
  if (w.format == Format::kF32 || w.cols % kGroup != 0) return DotOfRow(w, row, x);
  const uint8_t* const bytes = w.RowValues(row);
  if (w.format == Format::kBf16) return Bf16Dot(bytes, x);
  const bool fp4 = w.format == Format::kFp4;
  const float sum = fp4 ? PackedDot<Fp4Codes>(bytes, w.RowScales(row), x)
                        : PackedDot<Fp8Codes>(bytes, w.RowScales(row), x);
  return std::isfinite(sum) && (fp4 || !HasNan({bytes, x.size()})) ? sum : DotOfRow(w, row, x);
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
