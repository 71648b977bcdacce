// Takes a whole prompt: resumes from an anchor, computes the rest, and leaves new anchors.
#ifndef LOCKSTEP_ENGINE_PREFIX_CACHE_H_
#define LOCKSTEP_ENGINE_PREFIX_CACHE_H_

#include <set>
#include <span>

#include "base/stopwatch.h"
#include "engine/engine.h"
#include "engine/feed.h"
#include "engine/runtime.h"
#include "engine/store.h"

namespace lockstep {

// The positions past match.base at which a prompt of `length` tokens leaves anchors.
std::set<int64_t> AnchorPositions(const Knobs& knobs, int64_t length, const PrefixMatch& match);

// A prompt in progress. Whoever runs the blocks of its feed tells it of each.
class PromptTask {
 public:
  // Is shown the counts after the lookup and after each block. Once it returns false, the work ends
  // at the next whole state, somewhere along the prompt, and there may be no logits.
  using Watch = std::function<bool(const PromptResult&)>;

  // Makes the lookup. `prompt` and `log` must outlive it.
  PromptTask(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt, const Logger& log,
             Watch watch = nullptr, std::string_view cache_salt = "");

  bool done() const { return !feed_; }
  // These two are for before it is done.
  Feed::Block NextBlock() { return {&feed_.value(), std::min(feed_.value().left(), block_)}; }
  void AfterBlock(int64_t length);
  PromptResult& result() { return result_; }

 private:
  void LogProgress();
  void StartFeed();
  void End();

  Runtime& runtime_;
  LiveState& state_;
  PrefixRequest request_;
  Watch watch_;
  std::set<int64_t> anchors_;  // Those that are still to come.
  int64_t block_ = 0;
  int64_t logged_ = 0;
  bool wanted_ = true;
  Stopwatch stopwatch_, replaying_;
  PromptResult result_;
  std::optional<Feed> feed_;
};

// Whose anchors a prompt uses. To the store, each salt looks like other weights.
SnapshotOwner OwnerOfAnchors(Runtime& runtime, std::string_view cache_salt);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_PREFIX_CACHE_H_
