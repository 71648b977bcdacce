// A clock for rates and time limits.
#ifndef LOCKSTEP_BASE_STOPWATCH_H_
#define LOCKSTEP_BASE_STOPWATCH_H_

#include <algorithm>
#include <chrono>
#include <utility>

namespace lockstep {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// For time-outs. It leaves out long gaps between ticks, in which this process was suspended.
class WakingClock {
 public:
  // Returns the seconds so far.
  double Tick() { return seconds_ += std::min(std::exchange(gap_, {}).seconds(), 1.0); }

 private:
  Stopwatch gap_;
  double seconds_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_STOPWATCH_H_
