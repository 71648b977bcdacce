// Every kernel. nvcc compiles these for a GPU, and the C++ compiler for the simulator.
#ifndef LOCKSTEP_KERNELS_CUDA_DEVICE_KERNELS_CUH_
#define LOCKSTEP_KERNELS_CUDA_DEVICE_KERNELS_CUH_

#include "kernels/cuda/device/attention.cuh"
#include "kernels/cuda/device/experts.cuh"
#include "kernels/cuda/device/indexer.cuh"
#include "kernels/cuda/device/product.cuh"
#include "kernels/cuda/device/rows.cuh"
#include "kernels/cuda/device/stream.cuh"

namespace lockstep::cuda::kernel {

// So many blocks must fit a multiprocessor, which bounds a thread's registers. Left to itself, nvcc
// would sooner spill some of attention's.
template <typename Args>
inline constexpr int kBlocksAtOnce = std::is_base_of_v<AttendArgs, Args> ? 1 : 2;

template <typename Args>
__global__ void __launch_bounds__(kMostThreads, kBlocksAtOnce<Args>)
    Entrance(const __grid_constant__ Args args) {
  Do(args);
}

}  // namespace lockstep::cuda::kernel

#endif  // LOCKSTEP_KERNELS_CUDA_DEVICE_KERNELS_CUH_
