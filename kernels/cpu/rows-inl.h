// Operations that take one row at a time: moving, packing, norms and rotations.
#if defined(LOCKSTEP_KERNELS_CPU_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_ROWS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_ROWS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_ROWS_INL_H_
#endif

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/codes-inl.h"
#include "model/rotation.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void Run(const op::Scatter& o, ThreadPool& /*pool*/) {
  for (int64_t i = 0; i < o.from.count; ++i) {
    if (o.index[i] < 0) continue;
    LOCKSTEP_ASSERT(o.index[i] < o.to.count);
    std::copy_n(o.from[i], o.from.width, o.to[o.index[i]]);
  }
}

inline void Run(const op::Pack& o, ThreadPool& pool) {
  ForRows(pool, o.from.count, 24 * o.from.width, [&](int64_t i) HWY_ATTR {
    if (o.quantiser == Quantiser::kQ8)
      return PackGroups<Quantiser::kQ8>(o.from[i], o.from.width, o.to[i]);
    if (o.quantiser == Quantiser::kQ4k)
      return PackGroups<Quantiser::kQ4k>(o.from[i], o.from.width, o.to[i]);
    PackGroups<Quantiser::kQ4c>(o.from[i], o.from.width, o.to[i]);
  });
}

inline void Run(const op::Unpack& o, ThreadPool& pool) {
  const int64_t width = o.to.width;
  ForRows(pool, o.to.count, 4 * width, [&](int64_t i) HWY_ATTR {
    const int64_t row = o.index == nullptr ? i : o.index[i];
    if (row < 0) {
      std::fill_n(o.to[i], width, 0.F);
    } else if (o.quantiser == Quantiser::kQ8) {
      WeightRow<Format::kFp8>{o.from[row], o.from[row] + width}.Unpack(width / kGroup, o.to[i]);
    } else {
      UnpackRow(o.quantiser, o.from[row], std::span(o.to[i], width));
    }
  });
}

inline void Run(const op::Quantise& o, ThreadPool& pool) {
  ForRows(pool, o.from.count, 16 * o.from.width,
          [&](int64_t i) HWY_ATTR { QuantiseQ8(o.from[i], o.from.width, o.to[i]); });
}

inline void Run(const op::Norm& o, ThreadPool& pool) {
  const int64_t width = o.from.width;
  ForRows(pool, o.from.count, 12 * width, [&](int64_t i) HWY_ATTR {
    const float* const from = o.from[i];
    float* const to = o.to[i];
    const uint8_t* const gain = o.gain.values;
    const Vec inverse = Splat(InverseRms(from, width, o.eps));
    for (int64_t k = 0; k < width; k += kLanes) {
      Store(RoundBf(hn::Mul(LoadBf16(gain + 2 * k), hn::Mul(Load(from + k), inverse))), to + k);
    }
  });
}

inline void Run(const op::Turns& o, ThreadPool& pool) {
  const int64_t width = o.turns.width / 2;
  ForRows(pool, o.turns.count, 512 * width, [&](int64_t i) HWY_ATTR {
    for (int64_t k = 0; k < width; k += 2) {
      const Turn turn = TurnAt(o.positions[i], o.frequencies[k / 2]);
      o.turns[i][k] = o.turns[i][k + 1] = turn.cos;
      o.turns[i][width + k] = -turn.sin;
      o.turns[i][width + k + 1] = turn.sin;
    }
  });
}

inline void Run(const op::Rotate& o, ThreadPool& pool) {
  const int64_t width = o.turns.width / 2;
  const int64_t heads = o.heads.width / o.head_dim;
  const float direction = o.back ? -1 : 1;
  ForRows(pool, o.heads.count, 12 * heads * width, [&](int64_t i) HWY_ATTR {
    const float* const cos = o.turns[i];
    const float* const sin = cos + width;
    for (int64_t head = 1; head <= heads; ++head) {
      float* const x = o.heads[i] + head * o.head_dim - width;
      int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
      for (; k + kLanes <= width; k += kLanes) {
        const Vec v = Load(x + k);
        const Vec cross = hn::Mul(hn::Reverse2(kF, v), hn::Mul(Load(sin + k), Splat(direction)));
        Store(RoundBf(Fma(v, Load(cos + k), cross)), x + k);
      }
#endif
      for (; k < width; k += 2) {
        const float even = x[k];
        const float odd = x[k + 1];
        x[k] = Bf(std::fma(even, cos[k], odd * (sin[k] * direction)));
        x[k + 1] = Bf(std::fma(odd, cos[k + 1], even * (sin[k + 1] * direction)));
      }
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
