// Answers a prompt: a token at a time or, with a draft, several.

#ifndef LOCKSTEP_ENGINE_GENERATE_H_
#define LOCKSTEP_ENGINE_GENERATE_H_

#include <optional>
#include <span>
#include <vector>

#include "engine/drafts.h"
#include "engine/prefix_cache.h"

namespace lockstep {

// A reply in progress. engine/scheduler.h runs its blocks and its drafts, beside those of others.
class ReplyTask {
 public:
  // Makes the lookup in the prefix cache. All that it is given must outlive it.
  ReplyTask(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
            const GenerateOptions& options, const Logger& log);
  ReplyTask(const ReplyTask&) = delete;
  ReplyTask& operator=(const ReplyTask&) = delete;

  bool done() const { return done_; }
  bool in_prompt() const { return !prompt_task_.done(); }
  const Generation& reply() const { return reply_; }

  // After the prompt, each step begins with these two. The draft may be empty.
  std::optional<DraftRequest> WantedDraft() const;
  void StartStep(const Draft& draft);

  Feed::Block NextBlock();
  void AfterBlock(int64_t length);

 private:
  int64_t MostGuesses() const;
  bool GoesOn();
  // Chooses the token at the next position. False if the reply ends with that.
  bool TakeToken(std::span<const float> logits);
  void Verify(std::span<const float> logits);
  void PaceDrafts(int64_t guesses, int64_t accepted);
  void End();

  Runtime& runtime_;
  LiveState& state_;
  std::span<const int32_t> prompt_;
  const GenerateOptions& options_;
  const Logger& log_;
  std::vector<int32_t> stop_tokens_;
  int64_t most_tokens_;
  Generation reply_;
  PromptTask prompt_task_;
  bool done_;
  std::vector<int32_t> step_tokens_;  // The lead, then the guesses.
  std::optional<Feed> step_;
  int64_t misses_ = 0;  // The latest drafts, of which no guess stayed.
  int64_t pause_ = 0;   // Steps until the next draft.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_GENERATE_H_
