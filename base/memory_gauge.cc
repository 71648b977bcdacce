#include "base/memory_gauge.h"

#include <unistd.h>

#include <algorithm>

namespace lockstep {
namespace {

int64_t OwnBytes() { return MemoryOf(getpid()).own_bytes; }

}  // namespace

MemoryGauge::MemoryGauge(bool to_the_mebibyte) {
  // Heap that was freed but kept would be used again unseen.
  if (to_the_mebibyte) ReturnFreedMemory();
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
  const int64_t fallen = can_restart_peak_ ? MemoryOf(getpid()).fallen_bytes : 0;
  peak_bytes_ = std::max(peak_bytes_, RisenBytes() + fallen);
  return peak_bytes_;
}

void MemoryGauge::RestartPeak() { can_restart_peak_ = RestartPeakOf(getpid()); }

ProcessGauge::ProcessGauge(std::set<pid_t> processes) : processes_(std::move(processes)) {
  for (const pid_t pid : processes_) RestartPeakOf(pid);
}

int64_t ProcessGauge::PeakBytes() const {
  int64_t bytes = 0;
  for (const pid_t pid : processes_) {
    const ProcessMemory memory = MemoryOf(pid);
    bytes += memory.own_bytes + memory.fallen_bytes;
  }
  return bytes;
}

}  // namespace lockstep
