// The replies that a worker is generating. One thread runs them all, in batches.

#ifndef LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_
#define LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <thread>

#include "base/json.h"
#include "engine/engine.h"

namespace lockstep {

inline constexpr int64_t kMaxGenerations = 64;

// Only one thread may call these. The callbacks are called from another.
class Generations {
 public:
  // Is called once the id is free again, with a reply that is ready. It must throw nothing.
  using Done = std::function<void(std::future<Generation>&)>;

  Generations(Scheduler scheduler, Logger log);
  Generations(const Generations&) = delete;
  Generations& operator=(const Generations&) = delete;
  // Waits for all of them.
  ~Generations();

  // Throws an InputError if a generation with this id is running, or too many are.
  void DemandRoomFor(const Json& id);
  void Start(const Json& id, std::vector<int32_t> prompt, GenerateOptions options, Done done);
  // False if none of this id is running.
  bool Cancel(const Json& id);
  bool AnyRunning();

 private:
  struct Job {
    Json id;
    std::vector<int32_t> prompt;
    GenerateOptions options;
    Done done;
    std::atomic<bool> cancelled = false;
    std::future<Generation> reply;  // Not valid until the scheduler has it.
  };

  // False once there will be no more work.
  bool AwaitAndAddJobs();
  void EndReadyJobs();

  Scheduler scheduler_;
  Logger log_;
  std::mutex mutex_;  // Guards the next three.
  std::condition_variable work_came_;
  std::list<Job> jobs_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_GENERATIONS_H_
