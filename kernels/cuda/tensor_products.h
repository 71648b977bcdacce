// Products through cuBLAS. Quantised weights and all inputs are exact in bfloat16, so only the
// order and the rounding of the sums differ from lockstep's arithmetic.
#ifndef LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_
#define LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_

#include "kernels/cuda/launches.h"

namespace lockstep::cuda {

// Whether it is a product with so many rows to a weight that unpacking that into memory pays.
bool SuitsTensorCores(const op::Op& operation);
// For such an operation.
void RunOnTensorCores(const op::Op& operation, Device& device, Scratch& scratch);

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_KERNELS_CUDA_TENSOR_PRODUCTS_H_
