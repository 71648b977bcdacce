// Spreads a kernel's tasks over threads. Which thread runs a task never changes a result.
#ifndef LOCKSTEP_KERNELS_CPU_THREAD_POOL_H_
#define LOCKSTEP_KERNELS_CPU_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "kernels/cpu/scratch.h"
#include "model/maths.h"

namespace lockstep::cpu {

class ThreadPool {
 public:
  // The caller of ForEach() is one of the `threads`.
  explicit ThreadPool(int64_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int64_t threads() const { return std::ssize(scratch_); }

  // How many tasks are worth making of `work`, counted in multiply-adds.
  int64_t TasksFor(int64_t work) const {
    constexpr int64_t kLeastWork = 1 << 16;
    return threads() == 1 ? 1 : std::clamp<int64_t>(work / kLeastWork, 1, 4 * threads());
  }

  // Calls task(i, scratch) for each i below `count`, and returns when all have ended. If tasks
  // throw, it then throws one of their exceptions.
  template <typename Task>
  void ForEach(int64_t count, const Task& task) {
    Run(count, std::cref(task));
  }

  // Calls task(begin, end, scratch) for ranges that cover `count` items, each of cost `work`.
  template <typename Task>
  void ForRanges(int64_t count, int64_t work, const Task& task) {
    const int64_t tasks = std::min(count, TasksFor(count * work));
    ForEach(tasks, [&](int64_t i, Scratch& scratch) {
      task(count * i / tasks, count * (i + 1) / tasks, scratch);
    });
  }

 private:
  using Job = std::function<void(int64_t, Scratch&)>;

  void Run(int64_t count, const Job& job);
  void RunUnclaimed(Scratch& scratch);
  void Serve(Scratch& scratch);
  void Stop();

  // A thread may read the job only after it has claimed one of its tasks, so Run() never has to
  // wait for a thread that is asleep or was not scheduled.
  const Job* job_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int32_t> unclaimed_ = 0;  // Negative: the pool is closing.
  std::atomic<int32_t> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::vector<Scratch> scratch_;
  std::vector<std::thread> workers_;
};

}  // namespace lockstep::cpu

#endif  // LOCKSTEP_KERNELS_CPU_THREAD_POOL_H_
