// Attention over window rows and picked compressed rows, and the pooling that makes the latter.
#ifndef LOCKSTEP_KERNELS_CUDA_DEVICE_ATTENTION_CUH_
#define LOCKSTEP_KERNELS_CUDA_DEVICE_ATTENTION_CUH_

#include "kernels/cuda/device/numbers.cuh"

namespace lockstep::cuda::kernel {

__device__ inline void Do(const op::Pool& o) {
  const Element e(o.averages.count, o.averages.width);
  if (!e.exists) return;
  const auto v = [&](int64_t t) {
    const int32_t m = o.members[e.row][t];
    return (m >= 0 ? o.block[m] : o.open[~m]) + e.column;
  };
  const auto g = [&](int64_t t) { return v(t)[o.averages.width]; };
  float peak = g(0);
  for (int64_t t = 1; t < o.members.width; ++t) peak = std::max(peak, g(t));
  float total = 0;
  for (int64_t t = 0; t < o.members.width; ++t) total += Exp(g(t) - peak);
  float sum = 0;
  for (int64_t t = 0; t < o.members.width; ++t) sum = Fma(Exp(g(t) - peak) / total, *v(t), sum);
  o.averages[e.row][e.column] = Bf(sum);
}

// A block's heads of its query, and the rows that they see.
struct Sight {
  __device__ explicit Sight(const AttendArgs& args) : o(args.o), width(o.window.width) {
    const int64_t groups = DivideUp(o.sinks.cols, args.heads_each);
    const int64_t query = Block() / args.parts / groups;
    part = Block() % args.parts;
    first_head = Block() / args.parts % groups * args.heads_each;
    heads = static_cast<int>(std::min(args.heads_each, o.sinks.cols - first_head));
    q = o.heads[query] + first_head * width;
    scores = args.scores.From(query * o.sinks.cols + first_head);
    window = o.window[o.begin[query]];
    rows = window_rows = o.end[query] - o.begin[query];
    picks = o.picks[query];
    // The picks end at the first -1.
    for (int64_t end = window_rows + o.picks.width; rows < end;) {
      const int64_t middle = (rows + end) / 2;
      (picks[middle - window_rows] >= 0 ? rows = middle + 1 : end = middle);
    }
  }

  __device__ float Value(int64_t t, int64_t k) const {
    return t < window_rows
               ? window[t * o.window.stride + k]
               : PackedValue(Quantiser::kQ4c, o.compressed[picks[t - window_rows]], width, k);
  }

  const op::Attend& o;
  int64_t width, part, first_head, rows, window_rows;
  int heads;
  float* q;  // Then the outputs.
  op::Out scores;
  const float* window;
  const int32_t* picks;
};

// A thread has a row, with all partial sums of all heads. Rows come a group of channels at a time.
__device__ inline void Do(const ScoreRows& args) {
  __shared__ float tile[kScoreRowsThreads][kGroup + 1];
  __shared__ float queries[kAttendHeads][kGroup];
  constexpr int kWarps = kScoreRowsThreads / kWarp;
  const Sight s(args);
  const int warp = Thread() / kWarp;
  const int lane = Thread() % kWarp;
  for (int64_t first = s.part * kScoreRowsThreads; first < s.rows;
       first += args.parts * kScoreRowsThreads) {
    const bool has_row = first + Thread() < s.rows;
    float sums[kAttendHeads][kStrides] = {};
    for (int64_t k = 0; k < s.width; k += kGroup) {
      for (int t = warp; t < kScoreRowsThreads && first + t < s.rows; t += kWarps)
        tile[t][lane] = s.Value(first + t, k + lane);
      for (int h = warp; h < kAttendHeads && h < s.heads; h += kWarps)
        queries[h][lane] = s.q[h * s.width + k + lane];
      __syncthreads();
#pragma unroll
      for (int h = 0; h < kAttendHeads; ++h) {
        if (!has_row || h >= s.heads) break;
#pragma unroll
        for (int i = 0; i < kGroup; ++i)
          sums[h][i % kStrides] = Fma(queries[h][i], tile[Thread()][i], sums[h][i % kStrides]);
      }
      __syncthreads();
    }
#pragma unroll
    for (int h = 0; h < kAttendHeads; ++h) {
      if (has_row && h < s.heads)
        s.scores[h][first + Thread()] = Folded(sums[h]) * InverseRoot<float>(s.width);
    }
  }
}

// For the softmax a warp has a head, and for the sums a thread has a channel. Each block makes the
// softmax again, which costs far less than its sums.
__device__ inline void Do(const SumRows& args) {
  static_assert(kSumRowsThreads == kAttendHeads * kWarp);
  constexpr int kRowsAtOnce = 256;
  __shared__ float lanes[kAttendHeads][kWarp];
  __shared__ float shares[kAttendHeads][kRowsAtOnce];
  const Sight s(args);
  const int head = Thread() / kWarp;
  const int lane = Thread() % kWarp;
  const bool has_head = head < s.heads;
  const float sink = has_head ? WeightAt(s.o.sinks, 0, s.first_head + head) : 0;
  float peak = sink;
  for (int64_t t = lane; has_head && t < s.rows; t += kWarp)
    peak = std::max(peak, s.scores[head][t]);
  lanes[head][lane] = peak;
  __syncthreads();
  for (const float other : lanes[head]) peak = std::max(peak, other);

  const int64_t channel = s.part * kSumRowsThreads + Thread();
  float partial = 0;
  float sums[kAttendHeads] = {};
  for (int64_t first = 0; first < s.rows; first += kRowsAtOnce) {
    const int count = static_cast<int>(std::min(int64_t{kRowsAtOnce}, s.rows - first));
    for (int t = lane; has_head && t < count; t += kWarp)
      shares[head][t] = Exp(s.scores[head][first + t] - peak);
    __syncthreads();
    for (int t = lane; has_head && lane < kStrides && t < count; t += kStrides)
      partial += shares[head][t];
    for (int t = 0; channel < s.width && t < count; ++t) {
      const float value = s.Value(first + t, channel);
#pragma unroll
      for (int h = 0; h < kAttendHeads; ++h) {
        if (h < s.heads) sums[h] = Fma(shares[h][t], value, sums[h]);
      }
    }
    __syncthreads();
  }
  shares[head][lane] = lane < kStrides ? partial : Exp(sink - peak);
  __syncthreads();
#pragma unroll
  for (int h = 0; h < kAttendHeads; ++h) {
    if (h < s.heads && channel < s.width)
      s.q[h * s.width + channel] = Bf(sums[h] / (Folded(shares[h]) + shares[h][kStrides]));
  }
}

}  // namespace lockstep::cuda::kernel

#endif  // LOCKSTEP_KERNELS_CUDA_DEVICE_ATTENTION_CUH_
