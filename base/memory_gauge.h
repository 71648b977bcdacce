// The harness's memory gauges.
#ifndef LOCKSTEP_BASE_MEMORY_GAUGE_H_
#define LOCKSTEP_BASE_MEMORY_GAUGE_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <set>

#include "base/stopwatch.h"
#include "base/system.h"

namespace lockstep {

// How far this process's resident memory rises above what it was at first. Files that
// stay mapped, such as the weights, do not count.
class MemoryGauge {
 public:
  // Being exact about the heap makes later large allocations slow.
  explicit MemoryGauge(bool to_the_mebibyte = true);

  // Leaves out what `work` takes or frees: the harness's own copies of a state.
  void Excluding(const std::function<void()>& work);
  // 0 where the system does not tell.
  int64_t PeakBytes();
  int64_t RisenBytes() const;

 private:
  void RestartPeak();

  bool can_restart_peak_ = false;
  int64_t base_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

// The peak of other processes' resident memory from now on, in all. Files that stay mapped do not
// count.
class ProcessGauge {
 public:
  explicit ProcessGauge(std::set<pid_t> processes);
  int64_t PeakBytes() const;

 private:
  std::set<pid_t> processes_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_MEMORY_GAUGE_H_
