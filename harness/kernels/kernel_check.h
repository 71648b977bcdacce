// Holds one kernel of any back end to the CPU, and times it.
#ifndef LOCKSTEP_HARNESS_KERNELS_KERNEL_CHECK_H_
#define LOCKSTEP_HARNESS_KERNELS_KERNEL_CHECK_H_

#include "engine/knobs.h"
#include "harness/kernels/kernel_cases.h"
#include "reports/kernels_report.h"

namespace lockstep {

// Every run starts from the same buffers, and is checked. A device is timed by its own clock.
KernelRow CheckKernel(const KernelCase& c, const Knobs& knobs, int64_t runs);

// Those of the GPU that the knobs choose or, with none, estimates for an A100 and an H100.
void AddDevices(const Knobs& knobs, KernelsReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_KERNELS_KERNEL_CHECK_H_
