// Products with packed weights. A tile of them is unpacked in registers on its way into shared
// memory, while the loads of the next are in flight. Each thread keeps one of the 16 partial sums
// of several outputs.
#ifndef LOCKSTEP_KERNELS_CUDA_DEVICE_PRODUCT_CUH_
#define LOCKSTEP_KERNELS_CUDA_DEVICE_PRODUCT_CUH_

#include "kernels/cuda/device/numbers.cuh"

namespace lockstep::cuda::kernel {

// Four weights as they lie in memory. Nothing waits for their loads until they are unpacked.
struct FourCodes {
  float4 words;  // All four for float32, two for bfloat16, and else one.
  uint32_t scale;
};

// From `col` on, which is a multiple of 4. Past the last column they are 0.
__device__ inline FourCodes LoadFour(const Matrix& m, int64_t row, int64_t col) {
  if (m.cols % kGroup != 0) {
    const auto at = [&](int64_t k) { return k < m.cols ? WeightAt(m, row, k) : 0; };
    return {{at(col), at(col + 1), at(col + 2), at(col + 3)}, 0};
  }
  const uint8_t* const bytes = m.RowValues(row);
  if (m.format == Format::kF32) return {Fetch<float4>(bytes, col / 4), 0};
  if (m.format == Format::kBf16)
    return {{Fetch<float>(bytes, col / 2), Fetch<float>(bytes, col / 2 + 1), 0, 0}, 0};
  const uint32_t codes =
      m.format == Format::kFp4 ? Fetch<uint16_t>(bytes, col / 4) : Fetch<uint32_t>(bytes, col / 4);
  return {{std::bit_cast<float>(codes), 0, 0, 0}, m.RowScales(row)[col / kGroup]};
}

__device__ inline float4 UnpackFour(const Matrix& m, const FourCodes& four) {
  if (m.cols % kGroup != 0 || m.format == Format::kF32) return four.words;
  const auto codes = std::bit_cast<uint32_t>(four.words.x);
  if (m.format == Format::kBf16) {
    const auto more = std::bit_cast<uint32_t>(four.words.y);
    return {std::bit_cast<float>(codes << 16), std::bit_cast<float>(codes & 0xFFFF0000),
            std::bit_cast<float>(more << 16), std::bit_cast<float>(more & 0xFFFF0000)};
  }
  const float scale = E8m0(four.scale);
  if (m.format == Format::kFp4)
    return {E2m1(codes) * scale, E2m1(codes >> 4) * scale, E2m1(codes >> 8) * scale,
            E2m1(codes >> 12) * scale};
  return {FiniteE4m3(codes) * scale, FiniteE4m3(codes >> 8) * scale,
          FiniteE4m3(codes >> 16) * scale, FiniteE4m3(codes >> 24) * scale};
}

// The part of a product that one block does.
struct Tile {
  Matrix weight;
  int64_t first_row = 0;
  int rows = 0;  // None if the experts did not need this block.
  int64_t first_output = 0;
  int outputs = 0;
  int64_t first_column = 0;  // Of x.
};

// Blocks that follow each other share their weights.
template <typename T>
__device__ Tile FindTile(const T& o) {
  Tile tile{o.weight};
  const int64_t each = o.y.width / o.groups;
  const int64_t tiles_each = DivideUp(each, T::kOutputs);
  const int64_t group = Block() / o.row_tiles / tiles_each;
  const int64_t within = Block() / o.row_tiles % tiles_each * T::kOutputs;
  tile.first_output = group * each + within;
  tile.outputs = static_cast<int>(std::min(int64_t{T::kOutputs}, each - within));
  tile.first_column = group * o.weight.cols;
  int64_t number = Block() % o.row_tiles;
  int64_t e = 0;
  // With a row to a tile, the expert can be found by bisection.
  if (T::kRows == 1 && o.experts != nullptr) {
    const int64_t row = *o.bounds[0] + number;
    for (int64_t end = o.bounds.count; e + 1 < end;) {
      const int64_t middle = (e + end) / 2;
      (*o.bounds[middle] <= row ? e = middle : end = middle);
    }
    number = row - *o.bounds[e];
  }
  for (; e < (o.experts == nullptr ? 1 : o.bounds.count - 1); ++e) {
    const int64_t begin = o.experts == nullptr ? 0 : *o.bounds[e];
    const int64_t end = o.experts == nullptr ? o.y.count : *o.bounds[e + 1];
    tile.first_row = begin + number * T::kRows;
    if (tile.first_row < end) {
      tile.rows = static_cast<int>(std::min(int64_t{T::kRows}, end - tile.first_row));
      if (o.experts != nullptr) tile.weight = o.experts[e];
      break;
    }
    number -= DivideUp(end - begin, T::kRows);
  }
  return tile;
}

// Rows are this long, so that the two places of a warp read different banks.
template <typename T>
inline constexpr int kPitch = T::kDepth + 16;

// A thread's share of the weights that go into shared memory together.
inline constexpr int kLoadsEach = 4;
struct Loads {
  FourCodes fours[kLoadsEach];
};

// Calls visit(turn, output, column) for each of those, as far as the tile and the depth reach.
template <typename T, typename Visit>
__device__ void ForEachLoad(const Tile& tile, int depth, const Visit& visit) {
  static_assert(T::kOutputs * T::kDepth == 4 * kLoadsEach * kMostThreads);
#pragma unroll
  for (int turn = 0; turn < kLoadsEach; ++turn) {
    const int i = 4 * (turn * kMostThreads + Thread());
    if (i % T::kDepth < depth && i / T::kDepth < tile.outputs)
      visit(turn, i / T::kDepth, i % T::kDepth);
  }
}

// The columns from `first` on. x is padded with -0: adding -0 x 0 changes no sum.
template <typename T>
__device__ void StageInputs(const T& o, const Tile& tile, int64_t first, int depth, float* inputs) {
#pragma unroll(T::kRows > 8 ? 1 : 4)
  for (int i = Thread(); i < T::kRows * T::kDepth; i += kMostThreads) {
    const int m = i / T::kDepth;
    const int k = i % T::kDepth;
    const int64_t row = tile.first_row + m;
    if (m >= tile.rows || k >= depth) continue;
    inputs[m * kPitch<T> + k] =
        first + k < tile.weight.cols
            ? o.x[o.x_index == nullptr ? row : o.x_index[row]][tile.first_column + first + k]
            : -0.F;
  }
}

// Past the tile's edge, shared memory holds anything, and those sums are never stored.
template <int kDown, int kAcross, int kRows, int kOutputs>
__device__ void Do(const Tiled<kDown, kAcross, kRows, kOutputs>& o) {
  using T = Tiled<kDown, kAcross, kRows, kOutputs>;
  __shared__ float4 weights_by_four[T::kOutputs * kPitch<T> / 4];
  __shared__ float inputs[T::kRows * kPitch<T>];
  auto* const weights = reinterpret_cast<float*>(weights_by_four);
  const Tile tile = FindTile(o);
  if (tile.rows == 0) return;
  const int stride = Thread() % 16;
  const int place = Thread() / 16;
  const int top = place / T::kAcross * kRows;

  const auto depth_from = [&](int64_t first) {
    return static_cast<int>(
        std::min(int64_t{T::kDepth}, RoundUp(tile.weight.cols, kStrides) - first));
  };
  Loads loads = {};
  const auto load_from = [&](int64_t first) {
    ForEachLoad<T>(tile, depth_from(first), [&](int turn, int n, int k) {
      loads.fours[turn] = LoadFour(tile.weight, tile.first_output + n, first + k);
    });
  };

  float sums[kRows][kOutputs] = {};
  load_from(0);
  for (int64_t first = 0; first < tile.weight.cols; first += T::kDepth) {
    const int depth = depth_from(first);
    StageInputs(o, tile, first, depth, inputs);
    ForEachLoad<T>(tile, depth, [&](int turn, int n, int k) {
      *reinterpret_cast<float4*>(&weights[n * kPitch<T> + k]) =
          UnpackFour(tile.weight, loads.fours[turn]);
    });
    __syncthreads();
    load_from(first + T::kDepth);
    for (int k = stride; k < depth && top < tile.rows; k += 16) {
      float w[kOutputs];
#pragma unroll
      for (int j = 0; j < kOutputs; ++j)
        w[j] = weights[(j * T::kAcross + place % T::kAcross) * kPitch<T> + k];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float x = inputs[(top + i) * kPitch<T> + k];
#pragma unroll
        for (int j = 0; j < kOutputs; ++j) sums[i][j] = Fma(w[j], x, sums[i][j]);
      }
    }
    __syncthreads();
  }

  // One row of each place at a time, the partial sums meet where the weights were.
  constexpr int kApart = 17;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (i >= tile.rows) break;
#pragma unroll
    for (int j = 0; j < kOutputs; ++j)
      weights[(place / T::kAcross * T::kOutputs + j * T::kAcross + place % T::kAcross) * kApart +
              stride] = sums[i][j];
    __syncthreads();
    const int m = Thread() / T::kOutputs * kRows + i;
    const int n = Thread() % T::kOutputs;
    if (m < tile.rows && n < tile.outputs) {
      const float total = Folded(weights + static_cast<ptrdiff_t>(Thread()) * kApart);
      o.y[tile.first_row + m][tile.first_output + n] = o.round ? Bf(total) : total;
    }
    __syncthreads();
  }
}

__device__ inline uint16_t Bf16Bits(float x) { return std::bit_cast<uint32_t>(Bf(x)) >> 16; }

__device__ inline void Do(const WeightsToBf16& o) {
  const Element e(o.to.count, o.to.width);
  if (e.exists) o.to[e.row][e.column] = Bf16Bits(WeightAt(o.weight, o.first + e.row, e.column));
}

__device__ inline void Do(const InputsToBf16& o) {
  const Element e(o.to.count, o.to.width);
  if (e.exists)
    o.to[e.row][e.column] = Bf16Bits(o.x[o.index == nullptr ? e.row : o.index[e.row]][e.column]);
}

__device__ inline void Do(const RoundOutputs& o) {
  const Element e(o.y.count, o.y.width);
  if (e.exists) o.y[e.row][e.column] = Bf(o.y[e.row][e.column]);
}

}  // namespace lockstep::cuda::kernel

#endif  // LOCKSTEP_KERNELS_CUDA_DEVICE_PRODUCT_CUH_
