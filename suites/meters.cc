#include "suites/meters.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace lockstep {
namespace {

int64_t ProcessBytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace

MemoryGauge::MemoryGauge() : base_bytes_(ProcessBytes("VmRSS:")) { RestartPeak(); }

void MemoryGauge::Excluding(const std::function<void()>& work) {
  PeakBytes();
  base_bytes_ -= ProcessBytes("VmRSS:");
  work();
  base_bytes_ += ProcessBytes("VmRSS:");
  RestartPeak();
}

int64_t MemoryGauge::PeakBytes() {
  peak_bytes_ =
      std::max(peak_bytes_, ProcessBytes(can_restart_peak_ ? "VmHWM:" : "VmRSS:") - base_bytes_);
  return peak_bytes_;
}

void MemoryGauge::RestartPeak() {
  // Writing 5 there restarts the kernel's record of the peak.
  can_restart_peak_ =
      static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
}

}  // namespace lockstep
