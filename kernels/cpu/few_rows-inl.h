// Products of a few rows, which multiply the weights as they unpack them.
#if defined(LOCKSTEP_KERNELS_CPU_FEW_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_FEW_ROWS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_FEW_ROWS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_FEW_ROWS_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/product_task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Four outputs of one row. Without kScaled, x carries the weights' scales.
template <Format kFormat, bool kScaled>
HWY_INLINE void MultiplyFour(const std::array<WeightRow<kFormat>, 4>& w, const float* x,
                             int64_t groups, float* totals) {
  const int64_t step_bytes = 4 * Matrix{kFormat, 1, kGroup}.row_bytes();
  const int64_t ahead_bytes = std::max<int64_t>(groups * step_bytes, 2048);
  std::array<Partials, 4> sums = Partials::FourZeros();
  for (int64_t g = 0; g < groups; ++g) {
    // Four streams that end after a row are too short for the CPU to foresee.
    for (int64_t i = 0; i < step_bytes; i += 64) {
      __builtin_prefetch(w[0].values + ahead_bytes + g * step_bytes + i);
    }
#pragma GCC unroll 4
    for (size_t r = 0; r < 4; ++r) {
      const float scale = kScaled ? w[r].Scale(g) : 1;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kGroup; i += kPair) {
        const Pair codes = w[r].Codes(g * kGroup + i);
        const Pair pair = kScaled ? Scaled(codes, scale) : codes;
        Vec& low = sums[r].part[i / kLanes % kParts];
        low = Fma(pair.low, Load(x + g * kGroup + i), low);
        Vec& high = sums[r].part[(i / kLanes + 1) % kParts];
        high = Fma(pair.high, Load(x + g * kGroup + i + kLanes), high);
      }
    }
  }
  StoreTotals(sums, totals);
}

#if HWY_TARGET == HWY_AVX2

// For each scale, the 16 scaled e2m1 values as bfloat16: their low bytes, then their high bytes.
alignas(32) inline constexpr std::array<std::array<uint8_t, 32>, 256> kScaledE2m1 = [] {
  std::array<std::array<uint8_t, 32>, 256> tables{};
  for (size_t scale = 0; scale < 256; ++scale) {
    for (size_t code = 0; code < 16; ++code) {
      const double exact = scale == 255 ? 0 : double{kE2m1[code]} * kE8m0[scale];
      const bool overflows = exact >= 0x1p128 || exact <= -0x1p128;
      const uint32_t bits = scale == 255 ? 0x7FC0
                            : overflows  ? 0x7F80 | code >> 3 << 15
                                         : std::bit_cast<uint32_t>(static_cast<float>(exact)) >> 16;
      tables[scale][code] = bits & 0xFF;
      tables[scale][16 + code] = bits >> 8;
    }
  }
  return tables;
}();

// Looking the scaled values up takes half the instructions of converting and scaling them. Byte
// lookups stay within 128 bits, so each half of a vector works on a row of its own.
template <>
HWY_INLINE void MultiplyFour<Format::kFp4, true>(const std::array<WeightRow<Format::kFp4>, 4>& w,
                                                 const float* x, int64_t groups, float* totals) {
  const auto both = [](const uint8_t* first, const uint8_t* second) HWY_ATTR {
    const hn::Half<decltype(kU8)> half;
    return hn::Combine(kU8, hn::LoadU(half, second), hn::LoadU(half, first));
  };
  const int64_t ahead_bytes = std::max<int64_t>(64 * groups, 2048);
  // Rows r and r + 2 share four vectors, which hold partial sums 0 to 3, 4 to 7, and so on.
  std::array<Vec, 8> sums;
#pragma GCC unroll 8
  for (Vec& sum : sums) sum = hn::Zero(kF);
  for (int64_t g = 0; g < groups; ++g) {
    __builtin_prefetch(w[0].values + ahead_bytes + 64 * g);
#pragma GCC unroll 2
    for (size_t r = 0; r < 2; ++r) {
      const uint8_t* const first = kScaledE2m1[w[r].scales[g]].data();
      const uint8_t* const second = kScaledE2m1[w[r + 2].scales[g]].data();
      const auto low_bytes = both(first, second);
      const auto high_bytes = both(first + 16, second + 16);
      const auto codes = both(w[r].values + 16 * g, w[r + 2].values + 16 * g);
      const auto even = hn::And(codes, hn::Set(kU8, 0xF));
      const auto odd = hn::ShiftRight<4>(codes);
#pragma GCC unroll 2
      for (int64_t k = 0; k < kGroup; k += kStrides) {
        const auto sixteen =
            k == 0 ? hn::InterleaveLower(kU8, even, odd) : hn::InterleaveUpper(kU8, even, odd);
        const auto low = hn::TableLookupBytes(low_bytes, sixteen);
        const auto high = hn::TableLookupBytes(high_bytes, sixteen);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
          const auto eight = hn::BitCast(kI16, i < 2 ? hn::InterleaveLower(kU8, low, high)
                                                     : hn::InterleaveUpper(kU8, low, high));
          const auto four = i % 2 == 0 ? hn::InterleaveLower(kI16, hn::Zero(kI16), eight)
                                       : hn::InterleaveUpper(kI16, hn::Zero(kI16), eight);
          sums[4 * r + i] = Fma(hn::BitCast(kF, four),
                                hn::LoadDup128(kF, x + g * kGroup + k + 4 * i), sums[4 * r + i]);
        }
      }
    }
  }
  const Vec a = hn::Add(hn::Add(sums[0], sums[2]), hn::Add(sums[1], sums[3]));
  const Vec b = hn::Add(hn::Add(sums[4], sums[6]), hn::Add(sums[5], sums[7]));
  const Vec two = hn::Add(hn::InterleaveLower(kF, a, b), hn::InterleaveUpper(kF, a, b));
  const Vec one = hn::Add(two, hn::Shuffle1032(two));
  hn::StoreU(hn::ConcatLowerLower(kFour, hn::UpperHalf(kFour, one), hn::LowerHalf(kFour, one)),
             kFour, totals);
}

#endif

// The 32 rows of an fp8 tile share their scales, so x can be scaled once in their place. The
// products are the same unless that underflows or overflows, and then this returns false.
HWY_INLINE bool MoveScales(const WeightRow<Format::kFp8>& w, const float* x, int64_t groups,
                           float* scaled) {
  auto exact = hn::FirstN(kF, kLanes);
  for (int64_t g = 0; g < groups; ++g) {
    const Vec scale = Splat(w.Scale(g));
    const Vec inverse = Splat(1 / w.Scale(g));
    for (int64_t k = g * kGroup; k < (g + 1) * kGroup; k += kLanes) {
      const Vec product = hn::Mul(Load(x + k), scale);
      exact = hn::And(exact, hn::Eq(hn::Mul(product, inverse), Load(x + k)));
      Store(product, scaled + k);
    }
  }
  return hn::AllTrue(kF, exact);
}

template <Format kFormat>
HWY_NOINLINE void MultiplyFewRows(const ProductTask& task, float* scaled) {
  constexpr bool kQuantised = kFormat == Format::kFp8 || kFormat == Format::kFp4;
  // Copies, which the compiler can see that no store changes.
  const Matrix weight = *task.weight;
  const ProductTask t = {&weight, task.first_output, task.round, task.x, task.x_index, task.y};
  const int64_t groups = weight.cols / kGroup;
  for (int64_t first = 0, count = 0; first < t.y.width; first += count) {
    count = std::min(kGroup - (t.first_output + first) % kGroup, t.y.width - first);

    for (int64_t m = 0; m < t.y.count; ++m) {
      const float* const x = t.Input(m);
      bool moved = false;
      if constexpr (kFormat == Format::kFp8)
        moved = MoveScales(t.Weights<kFormat>(first), x, groups, scaled);
      std::array<float, kGroup> totals{};
      for (int64_t n = first; n < first + count; n += 4) {
        const std::array<WeightRow<kFormat>, 4> w = {
            t.Weights<kFormat>(n), t.Weights<kFormat>(n + 1), t.Weights<kFormat>(n + 2),
            t.Weights<kFormat>(n + 3)};
        if (moved) {
          MultiplyFour<kFormat, false>(w, scaled, groups, &totals[n - first]);
        } else {
          MultiplyFour<kFormat, kQuantised>(w, x, groups, &totals[n - first]);
        }
      }
      for (int64_t i = 0; t.round && i < kGroup; i += kLanes)
        Store(RoundBf(Load(&totals[i])), &totals[i]);
      std::copy_n(totals.begin(), count, t.y[m] + first);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
