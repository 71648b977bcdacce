// Products with packed weights: cuts them into tasks, and chooses a kernel for each.
#if defined(LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#undef LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "kernels/cpu/bf16_pairs-inl.h"
#include "kernels/cpu/extensions.h"
#include "kernels/cpu/few_rows-inl.h"
#include "kernels/cpu/many_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTaskRows = 43 * kTileRows;

// With more rows of floats than this, transposing the weights pays.
inline constexpr int64_t kMostSlicedRows = 24;

template <Format kFormat>
void Multiply(const ProductTask& t, [[maybe_unused]] Extensions extensions, Scratch& scratch) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kFormat != Format::kF32) {
    // A few rows of bfloat16 weights wait for memory, and testing their range would only add to
    // that.
    const bool pays = kFormat != Format::kBf16 || t.y.count > kMostFewRows;
    if (extensions.bf16 && pays && MultiplySliced<Bf16Operands<kFormat>>(t, scratch)) return;
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (t.y.count > kMostFewRows && t.y.count <= kMostSlicedRows &&
      MultiplySliced<FloatOperands<kFormat>>(t, scratch))
    return;
#endif
  if (t.y.count <= kMostFewRows && t.weight->cols % kGroup == 0) {
    MultiplyFewRows<kFormat>(t, scratch.Take<float>(t.y.count * t.weight->cols));
  } else {
    MultiplyManyRows<kFormat>(t, scratch);
  }
}

// Cuts the products into tasks, by rows and then by outputs, and runs them.
inline void RunProducts(std::span<const ProductTask> products, Extensions extensions,
                        ThreadPool& pool) {
  int64_t work = 0;
  int64_t row_blocks = 0;
  for (const ProductTask& p : products) {
    work += (p.y.count + 4) * p.y.width * p.weight->cols;
    row_blocks += DivideUp(p.y.count, kTaskRows);
  }
  if (row_blocks == 0) return;
  const int64_t wanted = pool.TasksFor(work);
  std::vector<ProductTask> tasks;
  tasks.reserve(row_blocks + wanted);
  for (const ProductTask& p : products) {
    const int64_t rows = RoundUp(DivideUp(p.y.count, DivideUp(p.y.count, kTaskRows)), kTileRows);
    const int64_t outputs = RoundUp(DivideUp(p.y.width, DivideUp(wanted, row_blocks)), kGroup);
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
        return Multiply<Format::kF32>(task, extensions, scratch);
      case Format::kBf16:
        return Multiply<Format::kBf16>(task, extensions, scratch);
      case Format::kFp4:
        return Multiply<Format::kFp4>(task, extensions, scratch);
      default:
        return Multiply<Format::kFp8>(task, extensions, scratch);
    }
  };
  // Small products stay on one thread, however many there are.
  pool.ForEach(wanted == 1 ? 1 : std::ssize(tasks), [&](int64_t i, Scratch& scratch) {
    for (const ProductTask& task : std::span(tasks).subspan(i, wanted == 1 ? tasks.size() : 1)) {
      run(task, scratch);
    }
  });
}

inline void Run(const op::Product& o, Extensions extensions, ThreadPool& pool) {
  LOCKSTEP_ASSERT(o.x.count == o.y.count && o.x.width == o.groups * o.weight.cols &&
                  o.y.width == o.weight.rows);
  if (o.y.count == 0) return;
  const int64_t outputs = o.weight.rows / o.groups;
  std::vector<ProductTask> products;
  products.reserve(o.groups);
  for (int64_t g = 0; g < o.groups; ++g) {
    products.push_back({&o.weight, g * outputs, o.round,
                        o.x.Columns(g * o.weight.cols, o.weight.cols), nullptr,
                        o.y.Columns(g * outputs, outputs)});
  }
  RunProducts(products, extensions, pool);
}

inline void Run(const op::ExpertProduct& o, Extensions extensions, ThreadPool& pool) {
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
  RunProducts(products, extensions, pool);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
