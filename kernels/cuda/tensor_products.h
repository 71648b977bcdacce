// Products through cuBLAS. Quantised weights and all inputs are exact in bfloat16, so only the
// order and the rounding of the sums differ from lockstep's arithmetic.
#ifndef LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_
#define LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_

#include "kernels/cuda/launches.h"

namespace lockstep::cuda {

// False, with nothing done, for an operation that is not such a product. That of experts waits for
// the device, to read their counts.
bool RunOnTensorCores(const op::Op& operation, Device& device, Scratch& scratch);

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_
