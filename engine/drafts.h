// Runs the draft head, for any number of sequences at once.

#ifndef LOCKSTEP_ENGINE_DRAFTS_H_
#define LOCKSTEP_ENGINE_DRAFTS_H_

#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/runtime.h"

namespace lockstep {

struct DraftRequest {
  LiveState* state;
  int32_t lead;
  // Each guess is what this takes from the draft's logits. With a reply's own seed, the draws are
  // those that the guess is later held to.
  Sampling sampling{};
};

// No state changes.
std::vector<Draft> MakeDrafts(Runtime& runtime, std::span<const DraftRequest> requests);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_DRAFTS_H_
