// The back end that runs on this machine's cores.
#ifndef LOCKSTEP_KERNELS_CPU_CPU_BACKEND_H_
#define LOCKSTEP_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "base/system.h"
#include "kernels/backend.h"

namespace lockstep {

// Of avx512, avx2, neon and scalar, those that this build and this CPU can run, best first.
std::vector<std::string> AvailableIsas();

// `isa` is "best" or one of AvailableIsas().
std::unique_ptr<Backend> MakeCpuBackend(const std::string& isa, int64_t threads);

}  // namespace lockstep

#endif  // LOCKSTEP_KERNELS_CPU_CPU_BACKEND_H_
