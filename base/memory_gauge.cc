#include "base/memory_gauge.h"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace lockstep {
namespace {

int64_t NumberAfter(std::string_view field, const std::string& path) {
  std::ifstream file(path);
  int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == field && file >> number) break;
  }
  return number;
}

int64_t ProcessBytes(std::string_view field, const std::string& process = "self") {
  return 1024 * NumberAfter(field, "/proc/" + process + "/status");
}

int64_t OwnBytes(const std::string& process = "self") { return ProcessBytes("RssAnon:", process); }

// How far the peak is above the present.
int64_t FallenBytes(const std::string& process = "self") {
  return std::max<int64_t>(ProcessBytes("VmHWM:", process) - ProcessBytes("VmRSS:", process), 0);
}

// Writing 5 there restarts the kernel's record of the peak.
bool RestartPeakOf(const std::string& process) {
  return static_cast<bool>(std::ofstream("/proc/" + process + "/clear_refs") << "5" << std::flush);
}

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
  const int64_t fallen = can_restart_peak_ ? FallenBytes() : 0;
  peak_bytes_ = std::max(peak_bytes_, RisenBytes() + fallen);
  return peak_bytes_;
}

void MemoryGauge::RestartPeak() { can_restart_peak_ = RestartPeakOf("self"); }

int64_t OutOfMemoryKills() { return NumberAfter("oom_kill", "/proc/vmstat"); }

ProcessGauge::ProcessGauge(std::set<pid_t> processes) : processes_(std::move(processes)) {
  for (const pid_t pid : processes_) RestartPeakOf(std::to_string(pid));
}

int64_t ProcessGauge::PeakBytes() const {
  int64_t bytes = 0;
  for (const pid_t pid : processes_)
    bytes += OwnBytes(std::to_string(pid)) + FallenBytes(std::to_string(pid));
  return bytes;
}

}  // namespace lockstep
