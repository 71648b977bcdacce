// Takes a whole prompt: resumes from an anchor, computes the rest, and leaves new anchors.
#ifndef LOCKSTEP_ENGINE_PREFIX_CACHE_H_
#define LOCKSTEP_ENGINE_PREFIX_CACHE_H_

#include <set>
#include <span>

#include "engine/engine.h"
#include "engine/runtime.h"
#include "engine/store.h"

namespace lockstep {

// The positions past match.base at which a prompt of `length` tokens leaves anchors.
std::set<int64_t> AnchorPositions(const Knobs& knobs, int64_t length, const PrefixMatch& match);

// `watch` is shown the counts after the lookup and after each block. Once it returns false, the
// work ends at the next whole state, somewhere along the prompt, and there may be no logits.
PromptResult TakePrompt(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                        const Logger& log,
                        const std::function<bool(const PromptResult&)>& watch = nullptr,
                        std::string_view cache_salt = "");

// Whose anchors a prompt uses. To the store, each salt looks like other weights.
SnapshotOwner OwnerOfAnchors(Runtime& runtime, std::string_view cache_salt);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_PREFIX_CACHE_H_
