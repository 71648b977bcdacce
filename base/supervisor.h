// Runs jobs in a child process, so that a crash or a hang is a result and not the end.
#ifndef LOCKSTEP_BASE_SUPERVISOR_H_
#define LOCKSTEP_BASE_SUPERVISOR_H_

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/signals.h"

namespace lockstep {

// How the child shows that it is alive. It lies in memory that both processes share.
class Heartbeat {
 public:
  // From now on the child counts as hung if it stays silent for this long.
  void SetTimeout(double seconds) { timeout_seconds_ = seconds; }
  void Beat(const std::string& doing);

  int64_t beats() const { return beats_; }
  double timeout_seconds() const { return timeout_seconds_; }
  std::string doing() const;

 private:
  std::atomic<double> timeout_seconds_ = 1e9;
  std::atomic<int64_t> beats_ = 0;
  std::array<std::atomic<char>, 200> doing_{};
};

struct JobOutcome {
  std::vector<uint8_t> bytes;  // What the job returned.
  std::string death;           // Or how the child ended, and during what.
  bool hung = false;
  bool out_of_memory = false;  // The kernel killed it for that.
};

struct Supervision {
  // In the child, for 0, 1, 2 and so on, until it returns nothing. A child that dies is followed by
  // a new one, which goes on with the next number and has the parent's memory as it then is.
  std::function<std::optional<std::vector<uint8_t>>(size_t, Heartbeat&)> job;
  // In the parent, for each job. False ends the work.
  std::function<bool(size_t, const JobOutcome&)> done;
  // In the parent, some times a second, with what the child is doing.
  std::function<void(const std::string&)> waiting = nullptr;
  size_t most_jobs = SIZE_MAX;
};

// An InputError or a ResourceError that leaves a job is thrown again here. The process must have
// only one thread.
void Supervise(const Supervision& work);

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_SUPERVISOR_H_
