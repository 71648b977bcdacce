#include "engine/scheduler.h"

#include <algorithm>

namespace lockstep {
namespace {

// So short a part of a prompt joins any pass.
constexpr int64_t kShortFeed = 32;
// Unpacking the weights once takes about as long as this many more rows.
constexpr int64_t kRowsPerPass = 8;

bool IsShortFeed(ReplyTask& task) {
  const Feed::Block block = task.NextBlock();
  return !block.feed->begun() && block.length == block.feed->left() && block.length <= kShortFeed;
}

}  // namespace

std::future<Generation> Scheduler::Impl::Add(std::shared_ptr<LiveState> state,
                                             std::vector<int32_t> prompt, GenerateOptions options,
                                             Logger log) {
  if (!log) log = [](const std::string& /*line*/) {};
  // It has no claim to the turns that passed before it came.
  const std::vector<Job*> prompts = JobsWhere(&ReplyTask::in_prompt);
  const int64_t work =
      prompts.empty() ? 0 : std::ranges::min(prompts, {}, &Job::prompt_work)->prompt_work;
  return jobs_
      .emplace_back(
          Job{std::move(state), std::move(prompt), std::move(options), std::move(log), work})
      .promise.get_future();
}

void Scheduler::Impl::Attempt(const std::vector<Job*>& jobs, const std::function<void()>& work) {
  std::exception_ptr error;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  for (Job* const job : jobs) {
    if (!error && !job->task->done()) continue;
    error ? job->promise.set_exception(error) : job->promise.set_value(job->task->reply());
    job->task.reset();
    job->ended = true;
  }
}

std::vector<Scheduler::Impl::Job*> Scheduler::Impl::JobsWhere(
    const std::function<bool(ReplyTask&)>& holds) {
  std::vector<Job*> found;
  for (Job& job : jobs_) {
    if (job.task && holds(*job.task)) found.push_back(&job);
  }
  return found;
}

void Scheduler::Impl::StartSteps() {
  std::vector<DraftRequest> requests;
  const std::vector<Job*> drafting = JobsWhere([&](ReplyTask& task) {
    const std::optional<DraftRequest> request =
        task.in_prompt() ? std::nullopt : task.WantedDraft();
    if (request) requests.push_back(*request);
    return request.has_value();
  });
  std::vector<Draft> drafts;
  try {
    drafts = MakeDrafts(*runtime_, requests);
  } catch (const std::exception& error) {
    for (Job* const job : drafting)
      Attempt({job}, [&] { job->log(fmt::format("[speculation] NO-DRAFT {}", error.what())); });
  }
  for (Job* const job : JobsWhere(std::not_fn(&ReplyTask::in_prompt))) {
    const size_t i = std::ranges::find(drafting, job) - drafting.begin();
    Attempt({job}, [&] { job->task->StartStep(i < drafts.size() ? drafts[i] : Draft()); });
  }
}

// Long prompts take turns, and together get about half of the work while others step. So a step
// waits for at most one block, and a short reply is not slowed to a token for each block.
Scheduler::Impl::Job* Scheduler::Impl::NextLongPrompt(bool others_step) {
  const std::vector<Job*> prompts =
      JobsWhere([](ReplyTask& task) { return task.in_prompt() && !IsShortFeed(task); });
  if (prompts.empty() || (others_step && owed_to_steps_ > 0)) return nullptr;
  return std::ranges::min(prompts, {}, &Job::prompt_work);
}

void Scheduler::Impl::RunPass() {
  std::vector<Job*> jobs = JobsWhere(std::not_fn(&ReplyTask::in_prompt));
  std::vector<Feed::Block> blocks;
  owed_to_steps_ -= kRowsPerPass;
  for (Job* const job : jobs) owed_to_steps_ -= blocks.emplace_back(job->task->NextBlock()).length;
  // Beside steps, all prompts together get one block.
  int64_t room = jobs.empty() ? kMaxContext : runtime_->knobs.replay_block;
  for (Job* const job : JobsWhere([](ReplyTask& t) { return t.in_prompt() && IsShortFeed(t); })) {
    if (room == 0) break;
    Feed::Block block = job->task->NextBlock();
    block.length = std::min(block.length, room);
    room -= block.length;
    owed_to_steps_ -= block.length;
    jobs.push_back(job);
    blocks.push_back(block);
  }
  if (Job* const job = room > 0 ? NextLongPrompt(!jobs.empty()) : nullptr) {
    Feed::Block block = job->task->NextBlock();
    if (!jobs.empty()) block.length = std::min({block.length, room, runtime_->knobs.replay_block});
    job->prompt_work += block.length;
    owed_to_steps_ = std::min(block.length, runtime_->knobs.replay_block);
    jobs.insert(jobs.begin(), job);
    blocks.insert(blocks.begin(), block);
  }
  Attempt(jobs, [&] { Feed::Run(*runtime_, blocks); });
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (!jobs[i]->ended) Attempt({jobs[i]}, [&] { jobs[i]->task->AfterBlock(blocks[i].length); });
  }
}

// A lookup may restore a long prefix, so there is one at a time while others step.
void Scheduler::Impl::LookUpPrompts() {
  const bool others_step = !JobsWhere(std::not_fn(&ReplyTask::in_prompt)).empty();
  for (Job& job : jobs_) {
    if (job.task) continue;
    Attempt({&job}, [&] {
      if (!job.state) job.state = spare_ ? std::move(spare_) : runtime_->NewState(0);
      job.task =
          std::make_unique<ReplyTask>(*runtime_, *job.state, job.prompt, job.options, job.log);
    });
    if (others_step) return;
  }
}

bool Scheduler::Impl::Step() {
  const int64_t crowd = jobs_.size() > 1 ? 1 : 0;
  runtime_->crowds += crowd;
  const std::shared_ptr<void> leave(nullptr, [&](void* /*none*/) { runtime_->crowds -= crowd; });
  LookUpPrompts();
  StartSteps();
  RunPass();
  for (Job& job : jobs_) {
    if (job.ended && job.state.use_count() == 1) spare_ = std::move(job.state);
  }
  jobs_.remove_if([](const Job& job) { return job.ended; });
  return !jobs_.empty();
}

Scheduler::Scheduler(const Engine& engine) : impl_(std::make_unique<Impl>(engine.runtime_)) {}
Scheduler::Scheduler(Scheduler&& other) noexcept = default;
Scheduler& Scheduler::operator=(Scheduler&& other) noexcept = default;
Scheduler::~Scheduler() = default;

std::future<Generation> Scheduler::Add(std::vector<int32_t> prompt, GenerateOptions options,
                                       Logger log) {
  return impl_->Add(nullptr, std::move(prompt), std::move(options), std::move(log));
}

bool Scheduler::Step() { return impl_->Step(); }

}  // namespace lockstep
