// Products of many rows, which share a panel of unpacked weights.
#if defined(LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/product_task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A tile of outputs stays in registers: 6 rows of two vectors.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kPanelOutputs = std::max<int64_t>(kPair, 4);
// Up to this width a tile's input rows fit the first cache, and can be read with a stride.
inline constexpr int64_t kMostUnsortedWidth = 512;

// Column k of the weights for outputs `first` on goes to panel row (k mod 16) x steps + k / 16.
template <Format kFormat>
HWY_NOINLINE void UnpackPanel(const ProductTask& t, int64_t first, int64_t steps, float* four_rows,
                              float* panel) {
  const int64_t cols = t.weight->cols;
  const int64_t padded = steps * kStrides;
  const std::array<const float*, 4> rows = {four_rows, four_rows + padded, four_rows + 2 * padded,
                                            four_rows + 3 * padded};
  for (int64_t n = 0; n < kPanelOutputs; n += 4) {
    for (int64_t r = 0; r < 4; ++r) {
      float* const row = four_rows + r * padded;
      t.Weights<kFormat>(first + n + r).Unpack(cols / kGroup, row);
      for (int64_t k = cols / kGroup * kGroup; k < padded; ++k) {
        const int64_t output = std::min(first + n + r, t.y.width - 1);
        row[k] = k < cols ? t.weight->At(t.first_output + output, k) : 0;
      }
    }
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t stride = 0; stride < kStrides; stride += 4) {
        Transpose4(rows, 4 * (step * kStrides + stride),
                   panel + (stride * steps + step) * kPanelOutputs + n, steps * kPanelOutputs);
      }
    }
  }
}

// Puts a row in the panel's order. It is padded with -0: adding -0 x 0 changes no sum.
HWY_INLINE void SortByStride(const float* x, int64_t cols, int64_t steps, float* sorted) {
  int64_t step = 0;
  for (; (step + 4) * kStrides <= cols; step += 4) {
    const float* const at = x + step * kStrides;
    const std::array<const float*, 4> rows = {at, at + kStrides, at + 2 * kStrides,
                                              at + 3 * kStrides};
    for (int64_t stride = 0; stride < kStrides; stride += 4) {
      Transpose4(rows, 4 * stride, sorted + stride * steps + step, steps);
    }
  }
  for (int64_t k = step * kStrides; k < steps * kStrides; ++k) {
    sorted[k % kStrides * steps + k / kStrides] = k < cols ? x[k] : -0.F;
  }
}

using Tile = std::array<Vec, 2 * kTileRows>;

// A lane is an output here, so the 16 partial sums are 16 passes. Taken in bit-reversed order, each
// is added to the finished halves before it as a binary counter carries: that is folding by halves.
template <bool kSorted>
HWY_INLINE Tile MultiplyTile(const std::array<const float*, kTileRows>& x, const float* panel,
                             int64_t steps) {
  static constexpr std::array<int64_t, kStrides> kOrder = {0, 8, 4, 12, 2, 10, 6, 14,
                                                           1, 9, 5, 13, 3, 11, 7, 15};
  std::array<Tile, 4> halves;
  for (uint32_t pass = 0;; ++pass) {
    const float* w = panel + kOrder[pass] * steps * kPanelOutputs;
    int64_t k = kOrder[pass] * (kSorted ? steps : 1);
    Tile sums;
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = hn::Zero(kF);
    for (int64_t step = 0; step < steps; ++step, w += kPanelOutputs, k += kSorted ? 1 : kStrides) {
      const Vec low = Load(w);
      const Vec high = Load(w + kLanes);
#pragma GCC unroll 6
      for (size_t m = 0; m < kTileRows; ++m) {
        const Vec input = Splat(x[m][k]);
        sums[2 * m] = Fma(low, input, sums[2 * m]);
        sums[2 * m + 1] = Fma(high, input, sums[2 * m + 1]);
      }
    }
    size_t level = 0;
    for (; (pass >> level & 1) != 0; ++level) {
#pragma GCC unroll 12
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Add(halves[level][i], sums[i]);
    }
    if (level == halves.size()) return sums;
#pragma GCC unroll 12
    for (size_t i = 0; i < sums.size(); ++i) halves[level][i] = sums[i];
  }
}

// Multiplies all rows of the task by a pair's worth of a panel's outputs, from `first` on.
template <bool kSorted>
HWY_NOINLINE void MultiplyPanel(const ProductTask& t, const float* const* inputs,
                                const float* panel, int64_t steps, int64_t first) {
  const int64_t outputs = std::min(kPair, t.y.width - first);
  for (int64_t m = 0; m < t.y.count; m += kTileRows) {
    std::array<const float*, kTileRows> x;
    for (int64_t i = 0; i < kTileRows; ++i) x[i] = inputs[std::min(m + i, t.y.count - 1)];
    const Tile tile = MultiplyTile<kSorted>(x, panel, steps);
    for (int64_t i = 0; i < std::min(kTileRows, t.y.count - m); ++i) {
      Pair pair = {tile[2 * i], tile[2 * i + 1]};
      if (t.round) pair = {RoundBf(pair.low), RoundBf(pair.high)};
      if (outputs == kPair) {
        StorePair(pair, t.y[m + i] + first);
      } else {
        std::array<float, kPair> edge;
        StorePair(pair, edge.data());
        std::copy_n(edge.begin(), outputs, t.y[m + i] + first);
      }
    }
  }
}

template <Format kFormat>
void MultiplyManyRows(const ProductTask& t, Scratch& scratch) {
  const int64_t cols = t.weight->cols;
  const int64_t steps = DivideUp(cols, kStrides);
  const int64_t padded = steps * kStrides;
  const bool sorted = cols > kMostUnsortedWidth || cols != padded;
  auto* const inputs = scratch.Take<const float*>(t.y.count);
  auto* const four_rows = scratch.Take<float>(4 * padded);
  auto* const panel = scratch.Take<float>(kPanelOutputs * padded);
  // One cache line more to a row, or a tile's rows would compete for the same cache sets.
  auto* const sorted_rows = scratch.Take<float>(sorted ? t.y.count * (padded + kStrides) : 0);
  for (int64_t m = 0; m < t.y.count; ++m) {
    inputs[m] = t.Input(m);
    if (!sorted) continue;
    float* const row = sorted_rows + m * (padded + kStrides);
    SortByStride(inputs[m], cols, steps, row);
    inputs[m] = row;
  }
  for (int64_t first = 0; first < t.y.width; first += kPanelOutputs) {
    UnpackPanel<kFormat>(t, first, steps, four_rows, panel);
    for (int64_t n = 0; n < std::min(kPanelOutputs, t.y.width - first); n += kPair) {
      (sorted ? MultiplyPanel<true> : MultiplyPanel<false>)(t, inputs, panel + n, steps, first + n);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
