// Attention over window rows and picked compressed rows, and the pooling that makes the latter.
#if defined(LOCKSTEP_KERNELS_CPU_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_ATTENTION_INL_H_
#undef LOCKSTEP_KERNELS_CPU_ATTENTION_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_ATTENTION_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void Run(const op::Pool& o, ThreadPool& pool) {
  const int64_t width = o.averages.width;
  const int64_t ratio = o.members.width;
  ForRows(pool, o.averages.count, 64 * ratio * width, [&](int64_t i) HWY_ATTR {
    const auto member = [&](int64_t t) {
      const int32_t m = o.members[i][t];
      return m >= 0 ? o.block[m] : o.open[~m];
    };
    for (int64_t k = 0; k < width; k += kLanes) {
      Vec peak = Load(member(0) + width + k);
      for (int64_t t = 1; t < ratio; ++t) peak = AtLeast(peak, Load(member(t) + width + k));
      const auto share = [&](int64_t t)
                             HWY_ATTR { return ExpOf(hn::Sub(Load(member(t) + width + k), peak)); };
      Vec total = hn::Zero(kF);
      for (int64_t t = 0; t < ratio; ++t) total = hn::Add(total, share(t));
      Vec sum = hn::Zero(kF);
      for (int64_t t = 0; t < ratio; ++t)
        sum = Fma(hn::Div(share(t), total), Load(member(t) + k), sum);
      Store(RoundBf(sum), o.averages[i] + k);
    }
  });
}

// Some heads of one query, and the rows that they see.
struct Sight {
  const float* const* rows;  // The last is repeated up to a multiple of four.
  int64_t row_count;
  Rows<float> heads;   // Queries, then outputs.
  Rows<float> shares;  // For each head, with room for a multiple of 16.
  float* totals;       // For each head.
};

// Four dot products: kHeads heads from `head` on, with 4 / kHeads rows from `row` on.
template <size_t kHeads>
HWY_INLINE void DotFour(const Sight& s, int64_t head, int64_t row) {
  constexpr size_t kRows = 4 / kHeads;
  std::array<Partials, 4> sums = Partials::FourZeros();
  const float* const q = s.heads[head];
  for (int64_t k = 0; k < s.heads.width; k += kGroup) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kGroup; i += kLanes) {
#pragma GCC unroll 4
      for (size_t n = 0; n < 4; ++n) {
        Vec& sum = sums[n].part[i / kLanes % kParts];
        sum = Fma(Load(q + n / kRows * s.heads.width + k + i),
                  Load(s.rows[row + n % kRows] + k + i), sum);
      }
    }
  }
  std::array<float, 4> dots;
  StoreTotals(sums, dots.data());
#pragma GCC unroll 2
  for (int64_t n = 0; n < int64_t{kHeads}; ++n) {
    hwy::CopyBytes<4 * kRows>(&dots[n * kRows], s.shares[head + n] + row);
  }
}

inline HWY_NOINLINE void DotRows(const Sight& sight) {
  const Sight s = sight;  // A copy, which the compiler can see that no store changes.
  for (int64_t row = 0; row < s.row_count; row += 4) {
    int64_t head = 0;
    for (; head + 2 <= s.heads.count; head += 2) {
      DotFour<2>(s, head, row);
      DotFour<2>(s, head, row + 2);
    }
    if (head < s.heads.count) DotFour<1>(s, head, row);
  }
}

// Turns dot products into the softmax's numerators, and returns its denominator.
HWY_INLINE float Exponentiate(float* shares, int64_t count, float factor, float sink) {
  const int64_t padded = RoundUp(count, kStrides);
  std::fill(shares + count, shares + padded, -kInfinity);  // These add +0.
  Vec peaks = Splat(sink);
  for (int64_t t = 0; t < padded; t += kLanes) {
    peaks = hn::Max(peaks, hn::Mul(Load(shares + t), Splat(factor)));
  }
  const float peak = Largest(peaks);
  Partials sum = Partials::Zero();
  for (int64_t t = 0; t < padded; t += kStrides) {
    for (int64_t i = 0; i < kParts; ++i) {
      float* const at = shares + t + i * kLanes;
      const Vec share = ExpOf(hn::Sub(hn::Mul(Load(at), Splat(factor)), Splat(peak)));
      Store(share, at);
      sum.part[i] = hn::Add(sum.part[i], share);
    }
  }
  return Total(sum) + Exp(sink - peak);
}

// The outputs of kHeads heads from `first` on, kVectors vectors of channels at a time.
template <size_t kHeads, size_t kVectors>
HWY_NOINLINE void AverageRows(const Sight s, int64_t first) {
  for (int64_t k = 0; k < s.heads.width; k += kVectors * kLanes) {
    std::array<Vec, kHeads * kVectors> sums;
#pragma GCC unroll 8
    for (Vec& sum : sums) sum = hn::Zero(kF);
    for (int64_t t = 0; t < s.row_count; ++t) {
      const float* const row = s.rows[t] + k;
#pragma GCC unroll 8
      for (size_t i = 0; i < sums.size(); ++i) {
        const float share = s.shares[first + static_cast<int64_t>(i / kVectors)][t];
        sums[i] = Fma(Splat(share), Load(row + i % kVectors * kLanes), sums[i]);
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < sums.size(); ++i) {
      const int64_t head = first + static_cast<int64_t>(i / kVectors);
      Store(RoundBf(hn::Div(sums[i], Splat(s.totals[head]))),
            s.heads[head] + k + i % kVectors * kLanes);
    }
  }
}

// Fills `rows` with what query i sees, in order, and returns how many that is.
HWY_INLINE int64_t GatherRows(const op::Attend& o, int64_t i, float* picked, const float** rows) {
  int64_t count = 0;
  for (int64_t t = o.begin[i]; t < o.end[i]; ++t) rows[count++] = o.window[t];
  for (int64_t j = 0; j < o.picks.width && o.picks[i][j] >= 0; ++j, picked += o.window.width) {
    UnpackQ4c(o.compressed[o.picks[i][j]], o.window.width, picked);
    rows[count++] = picked;
  }
  for (int64_t t = count; t % 4 != 0; ++t) rows[t] = rows[count - 1];
  return count;
}

inline void Run(const op::Attend& o, ThreadPool& pool) {
  constexpr size_t kWide = std::min<size_t>(4, kGroup / kLanes);
  const int64_t width = o.window.width;
  const int64_t heads = o.sinks.cols;
  const int64_t queries = o.heads.count;
  if (queries == 0) return;
  int64_t most_rows = 0;
  for (int64_t i = 0; i < queries; ++i)
    most_rows = std::max<int64_t>(most_rows, o.end[i] - o.begin[i]);
  most_rows = RoundUp(most_rows + o.picks.width, kStrides);

  // With too few queries to go round, their heads are shared out too.
  const int64_t work = 3 * most_rows * o.heads.width;
  const int64_t heads_each =
      RoundUp(DivideUp(heads, DivideUp(pool.TasksFor(queries * work), queries)), 4);
  const int64_t parts = DivideUp(heads, heads_each);
  const auto task = [&](int64_t begin, int64_t end, Scratch& scratch) HWY_ATTR {
    auto* const rows = scratch.Take<const float*>(most_rows);
    auto* const picked = scratch.Take<float>(o.picks.width * width);
    const Rows<float> shares = {scratch.Take<float>(heads_each * most_rows), heads_each, most_rows,
                                most_rows};
    auto* const totals = scratch.Take<float>(heads_each);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t i = item / parts;
      const int64_t first = item % parts * heads_each;
      const int64_t count = std::min(heads_each, heads - first);
      const Sight s = {rows,
                       GatherRows(o, i, picked, rows),
                       {o.heads[i] + first * width, count, width, width},
                       shares,
                       totals};
      DotRows(s);
      for (int64_t head = 0; head < count; ++head) {
        totals[head] = Exponentiate(shares[head], s.row_count, InverseRoot<float>(width),
                                    o.sinks.At(0, first + head));
      }
      int64_t head = 0;
      for (; head + 4 <= count; head += 4) AverageRows<4, 2>(s, head);
      for (; head + 2 <= count; head += 2) AverageRows<2, kWide>(s, head);
      if (head < count) AverageRows<1, kWide>(s, head);
    }
  };
  pool.ForRanges(queries * parts, work / parts, task);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
