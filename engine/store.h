// Where states are kept outside a sequence: snapshot files, and the prefix cache's folder.
#ifndef LOCKSTEP_ENGINE_STORE_H_
#define LOCKSTEP_ENGINE_STORE_H_

#include <memory>
#include <span>

#include "engine/engine.h"
#include "engine/live_state.h"
#include "engine/snapshot.h"

namespace lockstep {

// How a prompt relates to what is stored. All three count tokens.
struct PrefixMatch {
  int64_t old = 0;   // The length of the stored prompt that shares most with it.
  int64_t lcp = 0;   // How much that is.
  int64_t base = 0;  // The anchor that was restored, or 0.
};

// Who is asking the prefix cache, and about what.
struct PrefixRequest {
  SnapshotOwner owner;
  std::span<const int32_t> prompt;
  const Logger& log;
  bool hurried = false;  // Others wait for it, so it does not wait long for another process.
};

// Any number of threads may use one.
class Store {
 public:
  virtual ~Store() = default;

  // These two throw an InputError, and change nothing, if they fail.
  virtual int64_t Save(const Path& path, const SnapshotOwner& owner, const LiveState& state) = 0;
  virtual void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) = 0;

  // These three only log what goes wrong with the folder.

  // Restores the last sound anchor within the prompt's first `most` tokens, or resets the state.
  virtual PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) = 0;
  // `state` is somewhere along the prompt.
  virtual void KeepAnchor(const PrefixRequest& request, const LiveState& state) = 0;
  // `state` is at its end. Later prompts learn from this where they part from it.
  virtual void KeepPrompt(const PrefixRequest& request, const LiveState& state) = 0;
};

// Touches no file until it is used.
std::unique_ptr<Store> MakeStore(const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_H_
