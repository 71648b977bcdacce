#include "kernels/cpu/thread_pool.h"

#include <chrono>
#include <limits>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

// Operations follow each other within microseconds, and waking a sleeping thread takes longer.
constexpr std::chrono::microseconds kStayAwake{200};

}  // namespace

ThreadPool::ThreadPool(int64_t threads) : scratch_(threads) {
  workers_.reserve(threads);
  try {
    for (int64_t i = 1; i < threads; ++i) workers_.emplace_back([this, i] { Serve(scratch_[i]); });
  } catch (const std::system_error& error) {
    Stop();
    Refuse("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  unclaimed_ = -1;
  unclaimed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int64_t count, const Job& job) {
  if (count <= 1 || workers_.empty()) {
    for (int64_t i = 0; i < count; ++i) {
      scratch_[0].Clear();
      job(i, scratch_[0]);
    }
    return;
  }
  LOCKSTEP_ASSERT(count <= std::numeric_limits<int32_t>::max());
  job_ = &job;
  count_ = count;
  unfinished_ = static_cast<int32_t>(count);
  unclaimed_ = static_cast<int32_t>(count);
  unclaimed_.notify_all();
  RunUnclaimed(scratch_[0]);
  while (unfinished_ > 0) std::this_thread::yield();
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::RunUnclaimed(Scratch& scratch) {
  for (int32_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      scratch.Clear();
      (*job_)(count_ - left, scratch);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    --unfinished_;
    left = unclaimed_;
  }
}

void ThreadPool::Serve(Scratch& scratch) {
  while (unclaimed_ >= 0) {
    RunUnclaimed(scratch);
    const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
    while (unclaimed_ == 0 && std::chrono::steady_clock::now() < bedtime) std::this_thread::yield();
    unclaimed_.wait(0);
  }
}

}  // namespace lockstep::cpu
