// A clock for rates and time limits.
#ifndef LOCKSTEP_MODEL_STOPWATCH_H_
#define LOCKSTEP_MODEL_STOPWATCH_H_

#include <chrono>

namespace lockstep {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_STOPWATCH_H_
