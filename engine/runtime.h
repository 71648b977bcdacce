// All that the sequences of one engine share.
#ifndef LOCKSTEP_ENGINE_RUNTIME_H_
#define LOCKSTEP_ENGINE_RUNTIME_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/forward.h"
#include "engine/knobs.h"
#include "engine/loaded_model.h"
#include "engine/seams.h"
#include "engine/shards/experts.h"
#include "engine/snapshot.h"
#include "engine/workspace.h"

namespace lockstep {

// The back end that the knobs choose.
std::unique_ptr<Backend> MakeBackend(const Knobs& knobs);

// What a pass through the draft head's stages has of its own.
struct DraftStages {
  DraftStages(const Checkpoint& checkpoint, const Knobs& knobs, Backend& backend);

  const Config config;
  const int64_t most_sequences;  // In one pass.
  Experts experts;
  Workspace workspace;
};

class Runtime {
 public:
  Runtime(std::shared_ptr<const Checkpoint> opened, Knobs settings, Revision revision,
          Seams given_seams);

  // The first call computes the checkpoint's fingerprint.
  const SnapshotOwner& owner();
  // It must end before the runtime. `max_reject` is raised to what a draft needs.
  std::shared_ptr<LiveState> NewState(int64_t max_reject);
  // Uploads the inputs, and runs the pass or its graph. `graphs` are those of its first sequence.
  // Needs `turn`.
  void Run(const Pass& pass, Graphs& graphs);
  // Whether some reply waits for whatever another one does.
  bool Hurried() const { return crowds > 0; }

  const std::shared_ptr<const Checkpoint> checkpoint;
  const Config& config;
  const Knobs knobs;
  const Seams seams;
  const std::unique_ptr<Store> store;

  std::mutex turn;  // Guards the back end, the experts and the workspace.
  const std::unique_ptr<Backend> backend;
  const LoadedModel model;
  Experts experts;
  Workspace workspace;
  std::optional<DraftStages> draft_stages;
  std::atomic<int64_t> crowds = 0;  // Schedulers that are in a step with several replies.

 private:
  Graphs batch_graphs_;  // Of passes with several sequences.
  std::mutex owner_mutex_;
  std::optional<SnapshotOwner> owner_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_RUNTIME_H_
