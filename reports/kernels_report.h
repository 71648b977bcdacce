// The result of `lockstep kernels`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_KERNELS_REPORT_H_
#define LOCKSTEP_REPORTS_KERNELS_REPORT_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/device_limits.h"
#include "reports/document.h"

namespace lockstep {

// One launch of a CUDA kernel.
struct LaunchRow {
  std::string kernel;
  int64_t blocks = 0;
  int64_t threads = 0;
  int64_t bytes = 0;
  int64_t macs = 0;
  bool on_bytes = false;  // Its multiply-adds are, and not on floats.

  // By the bandwidth, and by the arithmetic of as many multiprocessors as it has blocks.
  double LeastSeconds(const DeviceLimits& device) const;
};

struct KernelRow {
  std::string name;
  int64_t tokens = 0;
  bool right = false;
  double seconds = 0;  // The best.
  int64_t macs = 0;
  int64_t bytes = 0;  // Of its buffers and weights, as far as it uses them.
  std::vector<LaunchRow> launches{};
};

struct KernelsReport : Provenance {
  std::vector<KernelRow> rows;
  std::vector<DeviceLimits> devices;
  bool estimated = false;  // They are not this machine's.

  Verdict verdict() const;
};

nlohmann::json JsonOf(const KernelsReport& report);
Document DocumentOf(const KernelsReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_KERNELS_REPORT_H_
