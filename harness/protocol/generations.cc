#include "harness/protocol/generations.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

Generations::Generations(Scheduler scheduler, Logger log)
    : scheduler_(std::move(scheduler)), log_(std::move(log)), thread_([this] {
        while (AwaitAndAddJobs()) {
          scheduler_.Step();
          EndReadyJobs();
        }
      }) {}

Generations::~Generations() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  work_came_.notify_one();
  thread_.join();
}

bool Generations::AwaitAndAddJobs() {
  std::unique_lock lock(mutex_);
  work_came_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
  for (Job& job : jobs_) {
    if (!job.reply.valid())
      job.reply = scheduler_.Add(std::move(job.prompt), std::move(job.options), log_);
  }
  return !jobs_.empty();
}

void Generations::EndReadyJobs() {
  std::list<Job> ready;
  {
    const std::scoped_lock lock(mutex_);
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      const auto job = next++;
      if (job->reply.valid() &&
          job->reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
        ready.splice(ready.end(), jobs_, job);
    }
  }
  for (Job& job : ready) job.done(job.reply);
}

void Generations::DemandRoomFor(const Json& id) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(jobs_, id, &Job::id) > 0)
    Refuse("a generation with this id is still running");
  if (std::ssize(jobs_) == kMaxGenerations)
    Refuse("{} generations are running, which is the limit", kMaxGenerations);
}

void Generations::Start(const Json& id, std::vector<int32_t> prompt, GenerateOptions options,
                        Done done) {
  DemandRoomFor(id);
  std::list<Job> added(1);
  Job& job = added.front();
  job.id = id;
  job.prompt = std::move(prompt);
  job.options = std::move(options);
  job.options.progress = [&job,
                          progress = std::move(job.options.progress)](const Generation& so_far) {
    return (!progress || progress(so_far)) && !job.cancelled;
  };
  job.done = std::move(done);
  const std::scoped_lock lock(mutex_);
  jobs_.splice(jobs_.end(), added);
  work_came_.notify_one();
}

bool Generations::Cancel(const Json& id) {
  const std::scoped_lock lock(mutex_);
  const auto job = std::ranges::find(jobs_, id, &Job::id);
  if (job != jobs_.end()) job->cancelled = true;
  return job != jobs_.end();
}

bool Generations::AnyRunning() {
  const std::scoped_lock lock(mutex_);
  return !jobs_.empty();
}

}  // namespace lockstep
