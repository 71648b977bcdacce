#include "harness/protocol/generations.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

// Changing threads and sequences at every token would cost more than it is worth.
constexpr double kLeastSliceSeconds = 0.02;

}  // namespace

Generations::Job* Generations::Running(const Json& id) {
  const auto found =
      std::ranges::find_if(jobs_, [&](const Job& job) { return !job.done && job.id == id; });
  return found == jobs_.end() ? nullptr : &*found;
}

void Generations::StartNextSlice() {
  if (computing_ != nullptr) computing_->seconds += slice_.seconds();
  slice_ = {};
  // One that is cancelled needs a turn only to end.
  const auto next = std::ranges::min_element(
      jobs_, {}, [](const Job& job) { return std::tuple(job.done, !job.cancelled, job.seconds); });
  computing_ = next->done ? nullptr : &*next;
  slice_started_.notify_all();
}

bool Generations::AwaitSlice(Job& job) {
  std::unique_lock lock(mutex_);
  if (computing_ == nullptr || (computing_ == &job && slice_.seconds() > kLeastSliceSeconds))
    StartNextSlice();
  slice_started_.wait(lock, [&] { return computing_ == &job; });
  return !job.cancelled;
}

void Generations::Start(const Json& id, Work work) {
  const std::scoped_lock lock(mutex_);
  for (Job& job : jobs_) {
    if (job.done) job.thread.join();
  }
  jobs_.remove_if([](const Job& job) { return job.done; });
  if (Running(id) != nullptr) Refuse("a generation with this id is still running");
  if (std::ssize(jobs_) == kMaxGenerations)
    Refuse("{} generations are running, which is the limit", kMaxGenerations);
  // It has no claim to the time that passed before it came.
  const double seconds =
      jobs_.empty() ? 0 : std::ranges::min_element(jobs_, {}, &Job::seconds)->seconds;
  Job& job = jobs_.emplace_back(Job{id, seconds});
  try {
    job.thread = std::thread([this, &job, work = std::move(work)] {
      AwaitSlice(job);
      const std::function<void()> last = work([&] { return AwaitSlice(job); });
      {
        const std::scoped_lock ending(mutex_);
        job.done = true;
        StartNextSlice();
      }
      last();
    });
  } catch (...) {
    jobs_.pop_back();
    throw;
  }
}

bool Generations::Cancel(const Json& id) {
  const std::scoped_lock lock(mutex_);
  Job* const job = Running(id);
  if (job != nullptr) job->cancelled = true;
  return job != nullptr;
}

bool Generations::AnyRunning() {
  const std::scoped_lock lock(mutex_);
  return !std::ranges::all_of(jobs_, &Job::done);
}

Generations::~Generations() {
  for (Job& job : jobs_) job.thread.join();
}

}  // namespace lockstep
