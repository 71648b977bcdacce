#include "kernels/cuda/sim/grid.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/launch.h"

namespace lockstep::cuda::sim {
namespace {

using boost::context::fiber;

// A fiber starts one thread after another, until one of them waits. It is then that thread's.
class BlockRunner {
 public:
  void Run(int threads, bool reversed, const std::function<void()>& kernel) {
    count_ = threads;
    reversed_ = reversed;
    kernel_ = &kernel;
    for (started_ = 0; started_ < count_;) Resume(TakeIdle());
    while (true) {
      for (int warp = 0; warp < count_; warp += kWarp) {
        while (AllWait(warp, kWarp, Wait::kWarp)) Release(warp, kWarp);
      }
      if (!AllWait(0, count_, Wait::kBlock)) return;
      Release(0, count_);
    }
  }

  void Pause(bool for_block, int line) {
    Thread& self = threads_[thread_index.x];
    self.wait = for_block ? Wait::kBlock : Wait::kWarp;
    self.line = line;
    self.worker = current_;
    Yield();
  }

  // A lane can be one shuffle ahead of another, so values take two places by turns.
  uint32_t Swap(uint32_t value, int lanes, int line) {
    const uint32_t self = thread_index.x;
    const size_t turn = threads_[self].turn ^= 1;
    threads_[self].given[turn] = value;
    Pause(false, line);
    return threads_[self ^ lanes].given[turn];
  }

 private:
  static constexpr size_t kStackBytes = size_t{128} << 10;

  struct Worker {
    fiber self, scheduler;
  };
  enum class Wait { kEnded, kBlock, kWarp };
  struct Thread {
    Wait wait = Wait::kEnded;
    int line = 0;
    Worker* worker = nullptr;
    size_t turn = 0;
    std::array<uint32_t, 2> given{};
  };

  uint32_t InOrder(int i) const { return reversed_ ? count_ - 1 - i : i; }

  void Resume(Worker* worker) {
    current_ = worker;
    worker->self = std::move(worker->self).resume();
  }

  void Yield() {
    Worker* const worker = current_;
    worker->scheduler = std::move(worker->scheduler).resume();
  }

  [[noreturn]] void Work() {
    while (true) {
      while (started_ < count_) {
        const uint32_t self = thread_index.x = InOrder(started_++);
        threads_[self].turn = 0;
        (*kernel_)();
        threads_[self].wait = Wait::kEnded;
      }
      idle_.push_back(current_);
      Yield();
    }
  }

  Worker* TakeIdle() {
    if (idle_.empty()) {
      Worker& worker = *workers_.emplace_back(std::make_unique<Worker>());
      boost::context::protected_fixedsize_stack stacks(kStackBytes);
      const boost::context::stack_context stack = stacks.allocate();
      // Otherwise the tops of all stacks would compete for the same cache sets.
      const size_t gap = workers_.size() % 16 * 256;
      worker.self = fiber(
          std::allocator_arg,
          boost::context::preallocated(static_cast<char*>(stack.sp) - gap, stack.size - gap, stack),
          stacks, [this, &worker](fiber&& scheduler) -> fiber {
            worker.scheduler = std::move(scheduler);
            Work();
          });
      return &worker;
    }
    Worker* const worker = idle_.back();
    idle_.pop_back();
    return worker;
  }

  // It is a bug if only some of them do, or at different places.
  bool AllWait(int first, int count, Wait wait) const {
    int waiting = 0;
    int line = 0;
    bool apart = false;
    for (int i = first; i < first + count; ++i) {
      const Thread& thread = threads_[InOrder(i)];
      if (thread.wait != wait) continue;
      apart = apart || (waiting++ > 0 && thread.line != line);
      line = thread.line;
    }
    if (apart || (waiting > 0 && waiting < count)) {
      std::fprintf(stderr, "bug: a divergent %s at line %d of a kernel, in block %u\n",
                   wait == Wait::kBlock ? "barrier" : "shuffle", line, block_index.x);
      std::abort();
    }
    return waiting > 0;
  }

  void Release(int first, int count) {
    for (int i = first; i < first + count; ++i)
      Resume(threads_[thread_index.x = InOrder(i)].worker);
  }

  int count_ = 0;
  int started_ = 0;
  bool reversed_ = false;
  const std::function<void()>* kernel_ = nullptr;
  Worker* current_ = nullptr;
  std::array<Thread, kMostThreads> threads_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<Worker*> idle_;
};

// Shared memory is static, so there is one of these. It is never destroyed: that would unwind the
// fibers' stacks, of which AddressSanitizer knows nothing.
BlockRunner& TheRunner() {
  static auto* const runner = new BlockRunner();
  return *runner;
}

}  // namespace

void RunGrid(int64_t blocks, int threads, bool reversed, const std::function<void()>& kernel) {
  LOCKSTEP_ASSERT(blocks > 0 && threads > 0 && threads <= kMostThreads && threads % kWarp == 0);
  static std::mutex one_grid;
  const std::scoped_lock lock(one_grid);
  block_size.x = threads;
  for (int64_t i = 0; i < blocks; ++i) {
    block_index.x = reversed ? blocks - 1 - i : i;
    TheRunner().Run(threads, reversed, kernel);
  }
}

void WaitForBlock(int line) { TheRunner().Pause(true, line); }
uint32_t SwapInWarp(uint32_t value, int lanes, int line) {
  return TheRunner().Swap(value, lanes, line);
}

}  // namespace lockstep::cuda::sim
