// In place of gpu/, in a build without the CUDA Toolkit.

#include "base/error.h"
#include "kernels/cuda/device.h"

namespace lockstep::cuda {

std::unique_ptr<Device> OpenGpu(int64_t /*number*/, int64_t /*patience_seconds*/) {
#if defined(LOCKSTEP_NVCC_REJECTS)
  Refuse(
      "DSV41_BACKEND is cuda, but this build has no GPU, because the CUDA Toolkit rejected the "
      "host compiler {}; "
      "remove build/ and set CXX to one that it supports (build/trial.log has nvcc's words)",
      LOCKSTEP_NVCC_REJECTS);
#else
  Refuse(
      "DSV41_BACKEND is cuda, but this build has no CUDA Toolkit; install one and remove build/, "
      "or use cuda-sim");
#endif
}

}  // namespace lockstep::cuda
