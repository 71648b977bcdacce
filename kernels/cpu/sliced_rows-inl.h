// Products in which a lane is one of the 16 partial sums, as for a single row, so no weight is
// transposed. A slice of a few outputs' weights is unpacked into the first cache, and all rows of x
// stream past it from the second.
#if defined(LOCKSTEP_KERNELS_CPU_SLICED_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_SLICED_ROWS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_SLICED_ROWS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_SLICED_ROWS_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/product_task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

// A band of outputs and a few rows of x make a tile, whose sums stay in registers.
inline constexpr int64_t kBandOutputs = kLanes / 2;
inline constexpr int64_t kBandRows = 3;
// Of each output. A band's slice then takes 16 KiB.
inline constexpr int64_t kSliceVectors = 4096 / kBandOutputs / kLanes;
// So much of x stays in the second cache.
inline constexpr int64_t kMostInputBytes = kLanes * (40 << 10);

// What the vectors of weights and of x hold. Here a lane is one column, as a float.
template <Format kWeights>
struct FloatOperands {
  static constexpr Format kFormat = kWeights;
  static constexpr int64_t kVectorCols = kLanes;
  // Up to this many rows, weights go from their codes straight into the sums.
  static constexpr int64_t kMostFusedRows = 0;

  // Whether these operands give the right bits for a row of x, and for a band's weights.
  static bool Holds(const float* /*x*/, int64_t /*cols*/) { return true; }
  static bool Holds(const Matrix& /*band*/) { return true; }

  static HWY_INLINE Vec Input(const float* x) { return Load(x); }
  // These two are for the two vectors from `col` on.
  static HWY_INLINE float Scales(const WeightRow<kFormat>& row, uint64_t col) {
    return row.Scale(col / kGroup);
  }
  static HWY_INLINE Pair Weights(const WeightRow<kFormat>& row, uint64_t col, float scale) {
    return Matrix{kFormat}.quantised() ? Scaled(row.Codes(col), scale) : row.Codes(col);
  }
  static HWY_INLINE Vec MulAdd(Vec w, Vec x, Vec sum) { return Fma(w, x, sum); }
};

// Calls use(output, weights) for the two vectors from `col` on, of each output of a band.
template <typename Operands, typename Use>
HWY_INLINE void UnpackBand(const Matrix& band, uint64_t col, const Use& use) {
  using Row = WeightRow<Operands::kFormat>;
  auto scales = Operands::Scales(Row{band.values, band.scales}, col);
#pragma GCC unroll 8
  for (int64_t n = 0; n < kBandOutputs; ++n) {
    const Row row = {band.RowValues(n), band.RowScales(n)};
    if (Operands::kFormat == Format::kFp4 && n > 0) scales = Operands::Scales(row, col);
    use(n, Operands::Weights(row, col, scales));
  }
}

// Vector `i` of a row is a step of part `i mod kParts` of the partial sums. Each part's steps are
// kept together, and each step has that vector of `rows` rows.
HWY_INLINE int64_t PlaceOf(uint64_t i, int64_t vectors, int64_t rows) {
  return static_cast<int64_t>(i % kParts * (vectors / kParts) + i / kParts) * rows * kLanes;
}

template <typename Operands>
HWY_NOINLINE void UnpackBandSlice(Matrix band, int64_t first, int64_t count, float* to,
                                  Fetcher& next_band) {
  band.format = Operands::kFormat;
  Fetcher fetcher = next_band;
  for (int64_t i = 0; i < count; i += 2) {
    fetcher.Line();
    float* const low = to + PlaceOf(i, kSliceVectors, kBandOutputs);
    float* const high = to + PlaceOf(i + 1, kSliceVectors, kBandOutputs);
    UnpackBand<Operands>(band, (first + i) * Operands::kVectorCols,
                         [&](int64_t n, const Pair& weights) HWY_ATTR {
                           Store(weights.low, low + n * kLanes);
                           Store(weights.high, high + n * kLanes);
                         });
  }
  next_band = fetcher;
}

// Some steps of one part of a tile's sums, which `kept` holds from slice to slice.
template <typename Operands, size_t kRows>
HWY_NOINLINE void AddSlice(const float* w, const float* x, int64_t steps, bool begins, float* kept,
                           Fetcher& next_band) {
  std::array<Vec, kRows * kBandOutputs> sums;
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Zero(kF);
  if (!begins) {
#pragma GCC unroll 24
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = Load(kept + i * kStrides);
  }
  Fetcher fetcher = next_band;
  const float* const end = w + steps * kBandOutputs * kLanes;
  do {
    fetcher.Line();
    std::array<Vec, kRows> inputs;
#pragma GCC unroll 3
    for (size_t m = 0; m < kRows; ++m, x += kLanes) inputs[m] = Load(x);
#pragma GCC unroll 8
    for (size_t n = 0; n < kBandOutputs; ++n, w += kLanes) {
      Vec weights = Load(w);
      asm("" : "+v"(weights.raw));  // Or it would be loaded again for each row.
#pragma GCC unroll 3
      for (size_t m = 0; m < kRows; ++m) {
        Vec& sum = sums[m * kBandOutputs + n];
        sum = Operands::MulAdd(weights, inputs[m], sum);
      }
    }
  } while (w != end);
  next_band = fetcher;
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) Store(sums[i], kept + i * kStrides);
}

// A whole band, for so few rows that storing the unpacked weights would cost more than it saves.
template <typename Operands, size_t kRows>
HWY_NOINLINE void AddFused(Matrix band, const float* x, float* kept, const uint8_t* next_band) {
  band.format = Operands::kFormat;
  constexpr int64_t kStep = 2 * Operands::kVectorCols;
  constexpr int64_t kStepBytes = Matrix{Operands::kFormat, 1, kStep}.row_bytes();
  std::array<Vec, kRows * kBandOutputs> sums;
#pragma GCC unroll 16
  for (Vec& sum : sums) sum = hn::Zero(kF);
  for (int64_t col = 0; col < band.cols; col += kStep, x += 2 * kRows * kLanes) {
    // A stream for each row is faster than one through the band. Of short steps, half the rows
    // each.
    const uint8_t* const ahead = next_band + col / kStep * kStepBytes;
    const int64_t turn = kStepBytes < 64 ? col / kStep % 2 * kBandOutputs / 2 : 0;
#pragma GCC unroll 8
    for (int64_t n = 0; n < (kStepBytes < 64 ? kBandOutputs / 2 : kBandOutputs); ++n)
      __builtin_prefetch(ahead + (turn + n) * band.row_bytes(), 0, 2);
    UnpackBand<Operands>(band, col, [&](int64_t n, const Pair& weights) HWY_ATTR {
#pragma GCC unroll 2
      for (size_t m = 0; m < kRows; ++m) {
        Vec& sum = sums[m * kBandOutputs + n];
        sum = Operands::MulAdd(weights.low, Load(x + m * kLanes), sum);
        sum = Operands::MulAdd(weights.high, Load(x + (kRows + m) * kLanes), sum);
      }
    });
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < sums.size(); ++i) Store(sums[i], kept + i * kStrides);
}

// Folds the partial sums of one row of a band by halves.
HWY_INLINE void StoreBand(const float* kept, bool round, float* y) {
#if HWY_TARGET == HWY_AVX3
  // Of two vectors with runs of 2 x half lanes, one with runs of `half`.
  const auto fold = [](Vec a, Vec b, int32_t half) HWY_ATTR {
    const auto lanes = hn::Iota(kI32, 0);
    const auto lower = hn::Add(lanes, hn::And(lanes, hn::Set(kI32, -half)));
    const auto upper = hn::Add(lower, hn::Set(kI32, half));
    return hn::Add(Vec{_mm512_permutex2var_ps(a.raw, lower.raw, b.raw)},
                   Vec{_mm512_permutex2var_ps(a.raw, upper.raw, b.raw)});
  };
  const auto two = [&](int64_t n) HWY_ATTR {
    return fold(Load(kept + n * kStrides), Load(kept + (n + 1) * kStrides), 8);
  };
  const Vec pairs = fold(fold(two(0), two(2), 4), fold(two(4), two(6), 4), 2);
  const Vec totals = fold(pairs, pairs, 1);
#else
  const auto sum = [&](int64_t n) HWY_ATTR {
    return Partials{{Load(kept + n * kStrides), Load(kept + n * kStrides + kLanes)}};
  };
  StoreTotals({sum(0), sum(1), sum(2), sum(3)}, y);
  const Vec totals = hn::ZeroExtendVector(kF, hn::LoadU(kFour, y));
#endif
  const hn::Half<Floats> half;
  hn::StoreU(hn::LowerHalf(half, round ? RoundBf(totals) : totals), half, y);
}

// A tile of one row leaves the multipliers waiting, so the last two share their rows.
HWY_INLINE int64_t RowsOfTile(int64_t rows_left) {
  return rows_left == kBandRows + 1 ? 2 : std::min(rows_left, kBandRows);
}

// As many rows of a task as fit the second cache.
template <typename Operands>
class SlicedProduct {
 public:
  SlicedProduct(const ProductTask& t, int64_t most_rows, Scratch& scratch)
      : t_(t),
        vectors_(t.weight->cols / Operands::kVectorCols),
        x_(scratch.Take<float>(most_rows * vectors_ * kLanes)),
        w_(scratch.Take<float>(kSliceVectors * kBandOutputs * kLanes)),
        kept_(scratch.Take<float>(most_rows * kBandOutputs * kStrides)) {}

  bool Run(int64_t first_row, int64_t rows) const {
    for (int64_t m = 0, height = 0; m < rows; m += height) {
      height = RowsOfTile(rows - m);
      for (int64_t i = 0; i < height; ++i) {
        const float* const x = t_.Input(first_row + m + i);
        if (!Operands::Holds(x, t_.weight->cols)) return false;
        float* const to = x_ + (m * vectors_ + i) * kLanes;
        for (int64_t v = 0; v < vectors_; ++v)
          Store(Operands::Input(x + v * Operands::kVectorCols), to + PlaceOf(v, vectors_, height));
      }
    }
    for (int64_t first = 0; first < t_.y.width; first += kBandOutputs) {
      const WeightRow<Operands::kFormat> top = t_.Weights<Operands::kFormat>(first);
      const Matrix band = {Operands::kFormat, kBandOutputs, t_.weight->cols, top.values,
                           top.scales};
      if (!Operands::Holds(band)) return false;
      for (int64_t i = 0; Operands::kFormat == Format::kFp4 && i < band.scale_bytes(); i += 64)
        __builtin_prefetch(band.RowScales(kBandOutputs) + i, 0, 2);
      AddBand(band, rows);
      for (int64_t m = 0; m < rows; ++m)
        StoreBand(kept_ + m * kBandOutputs * kStrides, t_.round, t_.y[first_row + m] + first);
    }
    return true;
  }

 private:
  HWY_INLINE void AddBand(const Matrix& band, int64_t rows) const {
    const uint8_t* const next = band.RowValues(kBandOutputs * (band.row_bytes() < 2048 ? 2 : 1));
    if constexpr (Operands::kMostFusedRows == 2) {
      if (rows <= 2)
        return (rows == 1 ? AddFused<Operands, 1> : AddFused<Operands, 2>)(band, x_, kept_, next);
    }
    constexpr std::array kByRows = {AddSlice<Operands, 1>, AddSlice<Operands, 2>,
                                    AddSlice<Operands, 3>};
    Fetcher fetcher(next, band.value_bytes(), vectors_ * DivideUp(rows, kBandRows) + vectors_ / 2);
    const int64_t slice = RoundUp(DivideUp(vectors_, DivideUp(vectors_, kSliceVectors)), 2);
    for (int64_t first = 0; first < vectors_; first += slice) {
      const int64_t count = std::min(slice, vectors_ - first);
      UnpackBandSlice<Operands>(band, first, count, w_, fetcher);
      for (int64_t m = 0, height = 0; m < rows; m += height) {
        height = RowsOfTile(rows - m);
        for (int64_t part = 0; part < kParts; ++part) {
          kByRows[height - 1](w_ + PlaceOf(part, kSliceVectors, kBandOutputs),
                              x_ + m * vectors_ * kLanes + PlaceOf(first + part, vectors_, height),
                              count / kParts, first == 0,
                              kept_ + m * kBandOutputs * kStrides + part * kLanes, fetcher);
        }
      }
    }
  }

  const ProductTask& t_;
  int64_t vectors_;  // In a row.
  float* x_;
  float* w_;
  float* kept_;
};

// False if the shape or the values do not suit these operands. Some of y may then be written.
template <typename Operands>
bool MultiplySliced(const ProductTask& t, Scratch& scratch) {
  const int64_t cols = t.weight->cols;
  if (cols % std::max(2 * Operands::kVectorCols, kGroup) != 0 ||
      t.first_output % kBandOutputs != 0 || t.y.width % kBandOutputs != 0)
    return false;
  const int64_t row_bytes = cols / Operands::kVectorCols * int64_t{sizeof(Vec)};
  const int64_t blocks = DivideUp(t.y.count * row_bytes, kMostInputBytes);
  const int64_t rows = RoundUp(DivideUp(t.y.count, blocks), kBandRows);
  const SlicedProduct<Operands> product(t, rows, scratch);
  for (int64_t first = 0; first < t.y.count; first += rows) {
    if (!product.Run(first, std::min(rows, t.y.count - first))) return false;
  }
  return true;
}

#endif

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
