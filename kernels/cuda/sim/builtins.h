// What nvcc gives a kernel, as far as ours use it. Include it before them.
#ifndef LOCKSTEP_KERNELS_CUDA_SIM_BUILTINS_H_
#define LOCKSTEP_KERNELS_CUDA_SIM_BUILTINS_H_

#include <bit>
#include <cstdint>

#include "base/error.h"
#include "kernels/cuda/sim/grid.h"

namespace lockstep::cuda::kernel {

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
// A plain static, so that AddressSanitizer guards its ends. It holds what the last block left.
#define __shared__ static

inline const sim::Index& threadIdx = sim::thread_index;
inline const sim::Index& blockIdx = sim::block_index;
inline const sim::Index& blockDim = sim::block_size;

struct alignas(16) float4 {
  float x, y, z, w;
};

inline void __syncthreads(int line = __builtin_LINE()) { sim::WaitForBlock(line); }

inline float __shfl_xor_sync(uint32_t mask, float value, int lanes, int line = __builtin_LINE()) {
  LOCKSTEP_ASSERT(mask == ~0U && lanes < 32);
  return std::bit_cast<float>(sim::SwapInWarp(std::bit_cast<uint32_t>(value), lanes, line));
}

inline uint32_t atomicAdd(uint32_t* to, uint32_t value) { return (*to += value) - value; }

inline int32_t __dp4a(int32_t a, int32_t b, int32_t sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return sum;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i)
    picked |= static_cast<uint32_t>(bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}

}  // namespace lockstep::cuda::kernel

#endif  // LOCKSTEP_KERNELS_CUDA_SIM_BUILTINS_H_
