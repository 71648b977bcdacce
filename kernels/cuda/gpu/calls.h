// Calls into CUDA. Only the runtime is linked, and statically, so the program starts without a
// driver.
#ifndef LOCKSTEP_KERNELS_CUDA_GPU_CALLS_H_
#define LOCKSTEP_KERNELS_CUDA_GPU_CALLS_H_

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <memory>
#include <string>
#include <type_traits>

#include "base/error.h"

namespace lockstep::cuda {

inline void Check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation)
    throw ResourceError(fmt::format("out of memory on the GPU: {}", call));
  throw SystemError(fmt::format("{}: {}", call, cudaGetErrorString(status)));
}

// A handle of the runtime, with the call that frees it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

// A library that is loaded when it is first needed, and stays.
class Library {
 public:
  // The first of `versions` that is there.
  Library(std::string_view stem, std::initializer_list<int> versions, std::string_view need) {
    for (const int version : versions) {
      name_ = fmt::format("{}.so.{}", stem, version);
      for (const std::string folder : {"", LOCKSTEP_CUDA_LIBRARIES "/", "/usr/local/cuda/lib64/"}) {
        handle_ = dlopen((folder + name_).c_str(), RTLD_NOW | RTLD_LOCAL);
        if (handle_ != nullptr) return;
      }
    }
    Refuse("{} needs {}, which cannot be loaded; add its folder to LD_LIBRARY_PATH", need, stem);
  }

  template <typename Function>
  Function* Find(const char* symbol) const {
    void* const address = dlsym(handle_, symbol);
    if (address == nullptr) Refuse("{} has no {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_KERNELS_CUDA_GPU_CALLS_H_
