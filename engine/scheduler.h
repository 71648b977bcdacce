// Continuous batching: which replies go into the next pass.

#ifndef LOCKSTEP_ENGINE_SCHEDULER_H_
#define LOCKSTEP_ENGINE_SCHEDULER_H_

#include <future>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/generate.h"

namespace lockstep {

class Scheduler::Impl {
 public:
  explicit Impl(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  // Without a `state`, the reply gets a new one.
  std::future<Generation> Add(std::shared_ptr<LiveState> state, std::vector<int32_t> prompt,
                              GenerateOptions options, Logger log);
  bool Step();

 private:
  struct Job {
    std::shared_ptr<LiveState> state;
    std::vector<int32_t> prompt;
    GenerateOptions options;
    Logger log;
    int64_t prompt_work = 0;  // Tokens of its blocks, counted from where the others stood.
    std::promise<Generation> promise{};
    std::unique_ptr<ReplyTask> task{};  // Null before its lookup, and once it has ended.
    bool ended = false;
  };

  // Does `work` for these jobs, and ends those that are done, or all if it throws.
  static void Attempt(const std::vector<Job*>& jobs, const std::function<void()>& work);
  std::vector<Job*> JobsWhere(const std::function<bool(ReplyTask&)>& holds);
  void LookUpPrompts();
  void StartSteps();
  Job* NextLongPrompt(bool others_step);
  void RunPass();

  std::shared_ptr<Runtime> runtime_;
  std::list<Job> jobs_;
  // The latest reply's state, which probably holds most of the next prompt.
  std::shared_ptr<LiveState> spare_;
  int64_t owed_to_steps_ = 0;  // In tokens: the work that steps may do before the next long block.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SCHEDULER_H_
