// Takes a sequence through some tokens, block by block.
#ifndef LOCKSTEP_ENGINE_FEED_H_
#define LOCKSTEP_ENGINE_FEED_H_

#include <functional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/live_state.h"
#include "engine/runtime.h"

namespace lockstep {

struct FeedOptions {
  Logits logits = Logits::kNone;
  Tap* tap = nullptr;
  int64_t block = kMaxContext;  // The most tokens in a block, if the chunk size is no less.
  // If it returns false, the feed ends as soon as the state can be whole, and may give no logits.
  std::function<bool(int64_t length)> after_block = nullptr;
};

// Commits the caches up to the position `end`, and the workspace for a feed of `count` tokens.
void MakeRoom(Runtime& runtime, LiveState& state, int64_t end, int64_t count, Logits logits);

// The state is whole at the end, but not after each block: late layers are left out there.
std::vector<float> FeedTokens(Runtime& runtime, LiveState& state, std::span<const int32_t> tokens,
                              const FeedOptions& options);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_FEED_H_
