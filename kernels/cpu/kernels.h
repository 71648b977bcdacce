// The CPU kernels, compiled once for each instruction set.
#ifndef LOCKSTEP_KERNELS_CPU_KERNELS_H_
#define LOCKSTEP_KERNELS_CPU_KERNELS_H_

#include <string_view>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/ops.h"

namespace lockstep::cpu {

using RunFunction = void (*)(const op::Op&, ThreadPool&);

struct Isa {
  std::string_view name;
  RunFunction run;
};

// Those that this CPU can run, best first. The last is always "scalar".
std::vector<Isa> SupportedIsas();

}  // namespace lockstep::cpu

#endif  // LOCKSTEP_KERNELS_CPU_KERNELS_H_
