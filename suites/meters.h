// The harness's own clock and memory gauge.
#ifndef LOCKSTEP_SUITES_METERS_H_
#define LOCKSTEP_SUITES_METERS_H_

#include <chrono>
#include <cstdint>

namespace lockstep {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// How far this process's resident memory rises above what it was at first. The harness pauses it
// while it holds copies of a state, so that what remains is the subject's.
class MemoryGauge {
 public:
  MemoryGauge();

  void Pause();
  void Resume();
  // Up to the last Pause(). 0 where the system does not tell.
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  bool can_restart_peak_ = false;
  int64_t base_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_METERS_H_
