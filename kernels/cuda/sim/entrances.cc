#include "kernels/cuda/sim/entrances.h"

#include "kernels/cuda/sim/builtins.h"
// After builtins.h.
#include "kernels/cuda/device/kernels.cuh"

namespace lockstep::cuda::sim {
namespace {

#if defined(__x86_64__)
// Otherwise each multiply-add is a call.
template <typename Args>
[[gnu::target("avx2,fma"), gnu::flatten]] void EnterWithFma(const Args& args) {
  kernel::Entrance(args);
}
#endif

}  // namespace

void Simulate(const Launch& launch, bool reversed) {
  std::visit(
      [&]<typename Args>(const Args& args) {
#if defined(__x86_64__)
        if constexpr (std::is_base_of_v<ProductArgs, Args> || std::is_base_of_v<AttendArgs, Args>) {
          if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
            return RunGrid(launch.blocks, launch.threads, reversed, [&] { EnterWithFma(args); });
        }
#endif
        RunGrid(launch.blocks, launch.threads, reversed, [&] { kernel::Entrance(args); });
      },
      launch.kernel);
}

}  // namespace lockstep::cuda::sim
