#include "kernels/cpu/kernels.h"

// Only targets with a fused multiply-add and a fixed width. The fallback has one lane.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

// Highway includes this file again for each target, and the -inl.h files with it.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kernels.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/experts-inl.h"
#include "kernels/cpu/indexer-inl.h"
#include "kernels/cpu/product-inl.h"
#include "kernels/cpu/rows-inl.h"
#include "kernels/cpu/stream-inl.h"

namespace lockstep::cpu::HWY_NAMESPACE {

template <typename Op>
void Run(const Op& o, Extensions /*unused*/, ThreadPool& pool) {
  Run(o, pool);
}

void RunWith(const op::Op& operation, Extensions extensions, ThreadPool& pool) {
  std::visit([&](const auto& o) { Run(o, extensions, pool); }, operation);
}

void RunOp(const op::Op& operation, ThreadPool& pool) { RunWith(operation, {}, pool); }
void RunOpWithVnni(const op::Op& o, ThreadPool& pool) { RunWith(o, {true, false}, pool); }
void RunOpWithBf16(const op::Op& o, ThreadPool& pool) { RunWith(o, {true, true}, pool); }

}  // namespace lockstep::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace lockstep::cpu {

// Not Highway's own dispatch, whose choice is global: each back end has its own instruction set.
std::vector<Isa> SupportedIsas() {
  std::vector<Isa> isas;
  const int64_t supported = hwy::SupportedTargets() | HWY_SCALAR;
  const auto add = [&](int64_t target, std::string_view name, RunFunction run) {
    if (run != nullptr && (supported & target) != 0) isas.push_back({name, run});
  };
  const Extensions extensions = SupportedExtensions();
  if (extensions.bf16) add(HWY_AVX3, "avx512bf16", HWY_CHOOSE_AVX3(RunOpWithBf16));
  if (extensions.vnni) add(HWY_AVX3, "avx512vnni", HWY_CHOOSE_AVX3(RunOpWithVnni));
  if (!Bf16IsFast()) std::ranges::reverse(isas);
  add(HWY_AVX3, "avx512", HWY_CHOOSE_AVX3(RunOp));
  add(HWY_AVX2, "avx2", HWY_CHOOSE_AVX2(RunOp));
  add(HWY_NEON, "neon", HWY_CHOOSE_NEON(RunOp));
  add(HWY_SCALAR, "scalar", &N_SCALAR::RunOp);
  return isas;
}

}  // namespace lockstep::cpu
#endif
