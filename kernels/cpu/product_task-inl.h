// One thread's part of a product.
#if defined(LOCKSTEP_KERNELS_CPU_PRODUCT_TASK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_PRODUCT_TASK_INL_H_
#undef LOCKSTEP_KERNELS_CPU_PRODUCT_TASK_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_PRODUCT_TASK_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/codes-inl.h"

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

// Brings the next weights nearer, a little in each of some turns.
class Fetcher {
 public:
  Fetcher(const uint8_t* from, int64_t bytes, int64_t turns)
      : next_(from), each_(DivideUp(bytes, turns)) {}

  HWY_INLINE void Some() {
    for (int64_t i = 0; i < each_; i += 64) __builtin_prefetch(next_ + i, 0, 1);
    next_ += each_;
  }

  // For an inner loop, whose turns are at most about two cache lines apart.
  HWY_INLINE void Line() {
    __builtin_prefetch(next_, 0, 2);
    if (kLanes == 16) __builtin_prefetch(next_ + 64, 0, 2);
    next_ += each_;
  }

 private:
  const uint8_t* next_;
  int64_t each_;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
