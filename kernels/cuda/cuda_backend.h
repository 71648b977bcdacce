// The back end that launches the kernels in device/, on a GPU or in the simulator.
#ifndef LOCKSTEP_KERNELS_CUDA_CUDA_BACKEND_H_
#define LOCKSTEP_KERNELS_CUDA_CUDA_BACKEND_H_

#include <memory>

#include "kernels/cuda/device.h"

namespace lockstep {

// With `tensor_cores`, products of many rows go through cuBLAS and are not exact.
std::unique_ptr<Backend> MakeCudaBackend(std::unique_ptr<cuda::Device> device, bool tensor_cores);

}  // namespace lockstep

#endif  // LOCKSTEP_KERNELS_CUDA_CUDA_BACKEND_H_
