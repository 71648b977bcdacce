// In place of gpu/, in a build without the CUDA Toolkit.

#include "base/error.h"
#include "kernels/cuda/device.h"

namespace lockstep::cuda {

std::unique_ptr<Device> OpenGpu(int64_t /*number*/, int64_t /*patience_seconds*/) {
  Refuse(
      "DSV41_BACKEND is cuda, but this build has no CUDA Toolkit; install one and remove build/, "
      "or use cuda-sim");
}

}  // namespace lockstep::cuda
