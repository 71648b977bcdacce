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

int64_t OwnBytes() { return ProcessBytes("RssAnon:"); }

}  // namespace

MemoryGauge::MemoryGauge(bool to_the_mebibyte) {
  // Heap that was freed but kept would be used again unseen.
  if (to_the_mebibyte) malloc_trim(0);
  base_bytes_ = OwnBytes();
  RestartPeak();
}

void MemoryGauge::Excluding(const std::function<void()>& work) {
  PeakBytes();
  base_bytes_ -= OwnBytes();
  work();
  base_bytes_ += OwnBytes();
  RestartPeak();
}

int64_t MemoryGauge::RisenBytes() const { return OwnBytes() - base_bytes_; }

int64_t MemoryGauge::PeakBytes() {
  const int64_t fallen = can_restart_peak_ ? ProcessBytes("VmHWM:") - ProcessBytes("VmRSS:") : 0;
  peak_bytes_ = std::max(peak_bytes_, RisenBytes() + fallen);
  return peak_bytes_;
}

void MemoryGauge::RestartPeak() {
  // Writing 5 there restarts the kernel's record of the peak.
  can_restart_peak_ =
      static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
}

}  // namespace lockstep
