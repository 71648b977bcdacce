#include "suites/meters.h"

#include <malloc.h>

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

MemoryGauge::MemoryGauge() {
  Resume();
  base_bytes_ = ProcessBytes("VmRSS:");
}

void MemoryGauge::Pause() {
  peak_bytes_ =
      std::max(peak_bytes_, ProcessBytes(can_restart_peak_ ? "VmHWM:" : "VmRSS:") - base_bytes_);
}

void MemoryGauge::Resume() {
  malloc_trim(0);
  // Writing 5 there restarts the kernel's record of the peak.
  can_restart_peak_ =
      static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
}

}  // namespace lockstep
