// Products of many rows, which share the unpacked weights. A lane is an output, so the 16 partial
// sums are 16 passes of an ordinary blocked product.
#if defined(LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_MANY_ROWS_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A tile of outputs stays in registers: up to 6 rows of two vectors.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileFloats = kTileRows * kPair;
// The strips that a tile spans, and their outputs.
inline constexpr int64_t kPanelStrips = DivideUp(kPair, kStrip);
inline constexpr int64_t kPanelOutputs = kPanelStrips * kStrip;
// Up to this width a whole panel fits the first cache, and x can be read with a stride.
inline constexpr int64_t kMostShortWidth = 512;
// Of a long product, this many outputs take each pass together.
inline constexpr int64_t kBlockOutputs = 64;

// In this order each pass is added to the finished halves before it as a binary counter carries,
// which is folding by halves.
inline constexpr std::array<int64_t, kStrides> kPassOrder = {0, 8, 4, 12, 2, 10, 6, 14,
                                                             1, 9, 5, 13, 3, 11, 7, 15};
inline constexpr int64_t kLevels = 4;

// One pass of a tile. `w` has the first vector's weights, with kStrip floats to a step, and the
// second vector's follow those or, if they are another strip's, lie `to_high` further. `halves` has
// kLevels of kTileFloats, and the last pass leaves the result in the first.
template <size_t kRows, size_t kVectors, int64_t kApart>
HWY_INLINE void RunPass(const std::array<const float*, kRows>& x, int64_t k, const float* w,
                        int64_t to_high, int64_t steps, uint64_t pass, float* halves) {
  std::array<Vec, kVectors * kRows> sums;
#pragma GCC unroll 12
  for (Vec& sum : sums) sum = hn::Zero(kF);
  const float* const end = w + steps * kStrip;
  do {
    const Vec low = Load(w);
    const Vec high = Load(w + (kLanes < kStrip ? kLanes : to_high));
#pragma GCC unroll 6
    for (size_t m = 0; m < kRows; ++m) {
      const Vec input = Splat(x[m][k]);
      sums[kVectors * m] = Fma(low, input, sums[kVectors * m]);
      if constexpr (kVectors == 2) sums[2 * m + 1] = Fma(high, input, sums[2 * m + 1]);
    }
    k += kApart;
  } while ((w += kStrip) != end);
  float* at = halves;
  const auto place = [](size_t i) { return i * (2 / kVectors) * kLanes; };
  for (uint64_t carry = pass; (carry & 1) != 0; carry >>= 1, at += kTileFloats) {
#pragma GCC unroll 12
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = hn::Add(Load(at + place(i)), sums[i]);
  }
  if (pass == kStrides - 1) at = halves;
#pragma GCC unroll 12
  for (size_t i = 0; i < sums.size(); ++i) Store(sums[i], at + place(i));
}

// One pass, over rows of x that hold only its own columns.
template <size_t kRows>
HWY_NOINLINE void LongPass(const float* x, const float* w, int64_t to_high, int64_t steps,
                           uint64_t pass, float* halves) {
  std::array<const float*, kRows> rows;
#pragma GCC unroll 6
  for (size_t m = 0; m < kRows; ++m) rows[m] = x + m * steps;
  RunPass<kRows, 2, 1>(rows, 0, w, to_high, steps, pass, halves);
}

// All passes, over x as it is.
template <size_t kRows, size_t kVectors>
HWY_NOINLINE void ShortPasses(const float* const* x, const float* w, int64_t steps, float* halves) {
  std::array<const float*, kRows> rows;
#pragma GCC unroll 6
  for (size_t m = 0; m < kRows; ++m) rows[m] = x[m];
  const int64_t slice = steps * kStrip;
  for (uint64_t pass = 0; pass < kStrides; ++pass) {
    RunPass<kRows, kVectors, kStrides>(rows, kPassOrder[pass], w + kPassOrder[pass] * slice,
                                       kStrides * slice, steps, pass, halves);
  }
}

// A tile of fewer than four rows leaves the multipliers waiting, so the last two share their rows.
HWY_INLINE int64_t TileHeight(int64_t rows_left) {
  return rows_left > kTileRows && rows_left < 10 ? 4 : std::min(rows_left, kTileRows);
}

HWY_INLINE void StoreTile(const ProductTask& t, const float* tile, int64_t row, int64_t rows,
                          int64_t first) {
  const int64_t outputs = std::min(kPair, t.y.width - first);
  for (int64_t i = 0; i < rows; ++i, tile += kPair) {
    Pair pair = {Load(tile), Load(tile + kLanes)};
    if (t.round) pair = {RoundBf(pair.low), RoundBf(pair.high)};
    if (outputs == kPair) {
      StorePair(pair, t.y[row + i] + first);
    } else {
      std::array<float, kPair> edge;
      StorePair(pair, edge.data());
      std::copy_n(edge.begin(), outputs, t.y[row + i] + first);
    }
  }
}

// Turns some strips of a task's weights, and hands out their slices.
template <Format kFormat>
class Slicer {
 public:
  Slicer(const ProductTask& t, int64_t most_strips, Scratch& scratch)
      : t_(t), packed_(t.weight->quantised() && t.weight->cols % kGroup == 0) {
    const int64_t steps = DivideUp(t.weight->cols, kStrides);
    const int64_t size = most_strips * kStrip * steps * kStrides;
    strips_ = {steps, scratch.Take<uint8_t>(packed_ ? size : 0),
               scratch.Take<float>(packed_ ? size / kGroup : 0),
               scratch.Take<float>(packed_ ? 0 : size)};
    four_rows_ = scratch.Take<float>(packed_ ? 0 : 4 * steps * kStrides);
  }

  int64_t steps() const { return strips_.steps; }

  void Turn(int64_t first, int64_t strips) const {
    for (int64_t s = 0; s < strips; ++s) {
      if constexpr (kFormat == Format::kFp8 || kFormat == Format::kFp4) {
        if (packed_) TurnCodes<kFormat>(t_, first + s * kStrip, strips_, s);
      }
      if (!packed_) TurnFloats<kFormat>(t_, first + s * kStrip, four_rows_, strips_, s);
    }
  }

  // `count` slices of each strip of a panel, from `stride` on. `room` holds as many. Sets `apart`
  // to the distance from one strip's to the next's.
  const float* Slices(int64_t strip, int64_t stride, int64_t count, float* room,
                      int64_t& apart) const {
    apart = (packed_ ? count : kStrides) * steps() * kStrip;
    if (!packed_) return strips_.floats + strips_.Slice(strip, stride);
    for (int64_t i = 0; i < kPanelStrips * count; ++i)
      UnpackSlice(strips_, strip + i / count, stride + i % count, room + i * steps() * kStrip);
    return room;
  }

 private:
  const ProductTask& t_;
  bool packed_;
  Strips strips_{};
  float* four_rows_;
};

template <Format kFormat>
void MultiplyShortRows(const ProductTask& t, Scratch& scratch) {
  const Slicer<kFormat> slicer(t, kPanelStrips, scratch);
  auto* const panel = scratch.Take<float>(kPanelOutputs * t.weight->cols);
  auto* const halves = scratch.Take<float>(kLevels * kTileFloats);
  // A tile has 4 or 6 rows, and repeats the last.
  auto* const inputs = scratch.Take<const float*>(t.y.count + kTileRows);
  for (int64_t m = 0; m < t.y.count + kTileRows; ++m)
    inputs[m] = t.Input(std::min(m, t.y.count - 1));
  for (int64_t first = 0, apart = 0; first < t.y.width; first += kPanelOutputs) {
    slicer.Turn(first, kPanelStrips);
    const float* const w = slicer.Slices(0, 0, kStrides, panel, apart);
    for (int64_t n = 0; n < std::min(kPanelOutputs, t.y.width - first); n += kPair) {
      const bool narrow = t.y.width - first - n <= kLanes;
      for (int64_t m = 0, rows = 0; m < t.y.count; m += rows) {
        rows = TileHeight(t.y.count - m);
        (narrow     ? ShortPasses<6, 1>
         : rows > 4 ? ShortPasses<6, 2>
                    : ShortPasses<4, 2>)(inputs + m, w + n, slicer.steps(), halves);
        StoreTile(t, halves, m, rows, first + n);
      }
    }
  }
}

// Puts column k of a row at to[k mod 16 x apart + k / 16], padded with -0: adding -0 x 0 changes no
// sum.
HWY_INLINE void SortByStride(const float* x, int64_t cols, int64_t steps, float* to,
                             int64_t apart) {
  int64_t step = 0;
  for (; (step + 4) * kStrides <= cols; step += 4) {
    const float* const at = x + step * kStrides;
    const std::array<const float*, 4> rows = {at, at + kStrides, at + 2 * kStrides,
                                              at + 3 * kStrides};
    for (int64_t stride = 0; stride < kStrides; stride += 4)
      Transpose4(rows, 4 * stride, to + stride * apart + step, apart);
  }
  for (int64_t k = step * kStrides; k < steps * kStrides; ++k)
    to[k % kStrides * apart + k / kStrides] = k < cols ? x[k] : -0.F;
}

template <Format kFormat>
void MultiplyLongRows(const ProductTask& t, Scratch& scratch) {
  const Slicer<kFormat> slicer(
      t, std::min(kBlockOutputs, RoundUp(t.y.width, kPanelOutputs)) / kStrip, scratch);
  const int64_t steps = slicer.steps();
  const int64_t tiles = DivideUp(t.y.count, kTileRows);
  // One cache line more to a pass, or sorting would write 16 streams into the same cache sets.
  const int64_t pass_floats = RoundUp(t.y.count * steps, 32) + 16;
  auto* const sorted = scratch.Take<float>(kStrides * pass_floats);
  auto* const room = scratch.Take<float>(kPanelOutputs * steps);
  auto* const all_halves =
      scratch.Take<float>(kBlockOutputs / kPair * tiles * kLevels * kTileFloats);
  for (int64_t m = 0; m < t.y.count; ++m)
    SortByStride(t.Input(m), t.weight->cols, steps, sorted + m * steps, pass_floats);
  constexpr std::array kByRows = {LongPass<1>, LongPass<2>, LongPass<3>,
                                  LongPass<4>, LongPass<5>, LongPass<6>};
  for (int64_t first = 0, apart = 0; first < t.y.width; first += kBlockOutputs) {
    const int64_t outputs = std::min(kBlockOutputs, t.y.width - first);
    slicer.Turn(first, RoundUp(outputs, kPanelOutputs) / kStrip);
    Fetcher fetcher(t.weight->RowValues(t.first_output + first + outputs),
                    std::min(kBlockOutputs, t.y.width - first - outputs) * t.weight->row_bytes(),
                    kStrides * tiles * DivideUp(outputs, kPair));
    for (uint64_t pass = 0; pass < kStrides; ++pass) {
      const float* const x = sorted + kPassOrder[pass] * pass_floats;
      float* halves = all_halves;
      const float* w = nullptr;
      for (int64_t n = 0; n < outputs; n += kPair) {
        if (n % kPanelOutputs == 0) w = slicer.Slices(n / kStrip, kPassOrder[pass], 1, room, apart);
        for (int64_t m = 0, rows = 0; m < t.y.count; m += rows, halves += kLevels * kTileFloats) {
          rows = TileHeight(t.y.count - m);
          fetcher.Some();
          kByRows[rows - 1](x + m * steps, w + n % kPanelOutputs, apart, steps, pass, halves);
          if (pass == kStrides - 1) StoreTile(t, halves, m, rows, first + n);
        }
      }
    }
  }
}

template <Format kFormat>
void MultiplyManyRows(const ProductTask& t, Scratch& scratch) {
  const int64_t cols = t.weight->cols;
  (cols <= kMostShortWidth && cols % kStrides == 0 ? MultiplyShortRows<kFormat>
                                                   : MultiplyLongRows<kFormat>)(t, scratch);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
