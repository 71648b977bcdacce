// Products with packed weights. Few rows multiply as they unpack; more share an unpacked panel.
// Both give the bits of 16 strided partial sums, folded by halves.
#if defined(LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#undef LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <vector>

#include "kernels/cpu/codes-inl.h"
#include "model/error.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Column j of y is row `first_output + j` of the weight.
struct ProductTask {
  const Matrix* weight;
  int64_t first_output;
  bool round;
  op::In x;
  op::Index x_index;  // Row i of y is made from x[x_index[i]] or, without an index, from x[i].
  op::Out y;

  const float* Input(int64_t row) const { return x[x_index == nullptr ? row : x_index[row]]; }

  // Past the last output, repeats it: tiles then need no special edge.
  template <Format kFormat>
  HWY_INLINE WeightRow<kFormat> Weights(int64_t output) const {
    const int64_t row = first_output + std::min(output, y.width - 1);
    const Matrix known = {kFormat, weight->rows, weight->cols, weight->values, weight->scales};
    return {known.RowValues(row), known.RowScales(row)};
  }
};

inline constexpr int64_t kMostFewRows = 4;
// A tile of outputs stays in registers: 6 rows of two vectors.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kPanelOutputs = std::max<int64_t>(kPair, 4);
inline constexpr int64_t kTaskRows = 32 * kTileRows;
// Up to this width a tile's input rows fit the first cache, and can be read with a stride.
inline constexpr int64_t kMostUnsortedWidth = 512;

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
void Multiply(const ProductTask& t, Scratch& scratch) {
  const int64_t cols = t.weight->cols;
  if (t.y.count <= kMostFewRows && cols % kGroup == 0) {
    return MultiplyFewRows<kFormat>(t, scratch.Take<float>(cols));
  }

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

// Cuts the products into tasks, by rows and then by outputs, and runs them.
inline void RunProducts(std::span<const ProductTask> products, ThreadPool& pool) {
  int64_t work = 0;
  int64_t row_blocks = 0;
  for (const ProductTask& p : products) {
    work += (p.y.count + kMostFewRows) * p.y.width * p.weight->cols;
    row_blocks += DivideUp(p.y.count, kTaskRows);
  }
  if (row_blocks == 0) return;
  const int64_t wanted = pool.TasksFor(work);
  std::vector<ProductTask> tasks;
  tasks.reserve(row_blocks + wanted);
  for (const ProductTask& p : products) {
    const int64_t rows = RoundUp(DivideUp(p.y.count, DivideUp(p.y.count, kTaskRows)), kTileRows);
    const int64_t outputs =
        RoundUp(DivideUp(p.y.width, DivideUp(wanted, row_blocks)), kPanelOutputs);
    for (int64_t m = 0; m < p.y.count; m += rows) {
      for (int64_t n = 0; n < p.y.width; n += outputs) {
        const op::Out y = p.y.From(m).First(std::min(rows, p.y.count - m));
        const bool indexed = p.x_index != nullptr;
        tasks.push_back({p.weight, p.first_output + n, p.round, indexed ? p.x : p.x.From(m),
                         indexed ? p.x_index + m : nullptr,
                         y.Columns(n, std::min(outputs, p.y.width - n))});
      }
    }
  }
  const auto run = [&](const ProductTask& task, Scratch& scratch) {
    scratch.Clear();
    switch (task.weight->format) {
      case Format::kF32:
        return Multiply<Format::kF32>(task, scratch);
      case Format::kBf16:
        return Multiply<Format::kBf16>(task, scratch);
      case Format::kFp4:
        return Multiply<Format::kFp4>(task, scratch);
      default:
        return Multiply<Format::kFp8>(task, scratch);
    }
  };
  // Small products stay on one thread, however many there are.
  pool.ForEach(wanted == 1 ? 1 : std::ssize(tasks), [&](int64_t i, Scratch& scratch) {
    for (const ProductTask& task : std::span(tasks).subspan(i, wanted == 1 ? tasks.size() : 1)) {
      run(task, scratch);
    }
  });
}

inline void Run(const op::Product& o, ThreadPool& pool) {
  LOCKSTEP_ASSERT(o.x.count == o.y.count && o.x.width == o.groups * o.weight.cols &&
                  o.y.width == o.weight.rows);
  if (o.y.count == 0) return;
  const int64_t outputs = o.weight.rows / o.groups;
  std::vector<ProductTask> products;
  for (int64_t g = 0; g < o.groups; ++g) {
    products.push_back({&o.weight, g * outputs, o.round,
                        o.x.Columns(g * o.weight.cols, o.weight.cols), nullptr,
                        o.y.Columns(g * outputs, outputs)});
  }
  RunProducts(products, pool);
}

inline void Run(const op::ExpertProduct& o, ThreadPool& pool) {
  std::vector<ProductTask> products;
  products.reserve(std::min(o.bounds.count, o.y.count));
  for (int64_t e = 0; e + 1 < o.bounds.count; ++e) {
    const int64_t first = *o.bounds[e];
    const int64_t count = *o.bounds[e + 1] - first;
    if (count == 0) continue;
    const bool indexed = o.x_index != nullptr;
    products.push_back({&o.weights[e], 0, true, indexed ? o.x : o.x.From(first),
                        indexed ? o.x_index + first : nullptr, o.y.From(first).First(count)});
  }
  RunProducts(products, pool);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
