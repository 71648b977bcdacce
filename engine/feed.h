// Takes sequences through their tokens, block by block, and several of them in one pass.

#ifndef LOCKSTEP_ENGINE_FEED_H_
#define LOCKSTEP_ENGINE_FEED_H_

#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/live_state.h"
#include "engine/runtime.h"

namespace lockstep {

// Commits the caches up to the position `end`, and the workspace for a feed of `count` tokens.
void MakeRoom(Runtime& runtime, LiveState& state, int64_t end, int64_t count, Logits logits);

// A feed in progress. The state is whole at its end, but not after each block: late layers are left
// out there. Unless it is finished, it leaves the state as it was.
class Feed {
 public:
  // The next `length` tokens of a feed.
  struct Block {
    Feed* feed;
    int64_t length;
  };

  // `tokens` must outlive it.
  Feed(Runtime& runtime, LiveState& state, std::span<const int32_t> tokens, Logits logits,
       Tap* tap = nullptr);

  // Runs the blocks, in as few passes as the chunk size allows. Only the first leaves work out,
  // and so only the first may be of a feed that has.
  static void Run(Runtime& runtime, std::vector<Block> blocks);

  int64_t left() const { return std::ssize(tokens_) - done_; }
  bool begun() const { return done_ > 0; }
  // Drops the tokens past the next place where the state can be whole. If there are any, it gives
  // no logits.
  void EndSoon();
  // For when nothing is left. Returns the logits.
  std::vector<float> Finish();

 private:
  static void RunPass(Runtime& runtime, std::span<const Block> blocks);
  BlockRequest Request(int64_t length) const;
  // With the `lookback` tokens before the block.
  std::vector<int32_t> TokensOf(const BlockPlan& plan) const;

  LiveState& state_;
  std::span<const int32_t> tokens_;
  Logits wanted_;
  Tap* tap_;
  std::vector<float> logits_;
  int64_t done_ = 0;
  int64_t logits_filled_ = 0;
  std::optional<LiveState::Change> change_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_FEED_H_
