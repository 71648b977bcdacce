// The replies that a worker is generating. Each has a thread and a sequence of its own.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_
#define LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "base/json.h"
#include "base/stopwatch.h"

namespace lockstep {

inline constexpr int64_t kMaxGenerations = 64;

// One computes at a time: the one that has had least time. So a short reply is not held up by a
// long prompt, as it would be if they took turns by the block. Only one thread may call these.
class Generations {
 public:
  // Waits for the caller's next turn, and is false once it is cancelled.
  using Pause = std::function<bool()>;

  Generations() = default;
  Generations(const Generations&) = delete;
  Generations& operator=(const Generations&) = delete;
  // Waits for all of them.
  ~Generations();

  // `work` must pause often, and throw nothing. It returns what to do once its id is free again.
  using Work = std::function<std::function<void()>(const Pause&)>;
  void Start(const Json& id, Work work);
  // False if none of this id is running.
  bool Cancel(const Json& id);
  bool AnyRunning();

 private:
  struct Job {
    Json id;
    double seconds = 0;
    bool cancelled = false;
    bool done = false;
    std::thread thread{};
  };

  // These two need the mutex.
  Job* Running(const Json& id);
  void StartNextSlice();
  bool AwaitSlice(Job& job);

  std::mutex mutex_;
  std::condition_variable slice_started_;
  std::list<Job> jobs_;
  Job* computing_ = nullptr;
  Stopwatch slice_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_
