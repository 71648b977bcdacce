#include "engine/engine.h"

#include "engine/runtime.h"

namespace lockstep {

Engine::Engine(const Path& folder, const Knobs& knobs, Revision revision)
    : Engine(std::make_shared<const Checkpoint>(folder), knobs, revision, Seams()) {}

Engine::Engine(std::shared_ptr<const Checkpoint> checkpoint, const Knobs& knobs, Revision revision,
               const Seams& seams)
    : runtime_(std::make_shared<Runtime>(std::move(checkpoint), knobs, revision, seams)) {}

int64_t Engine::vocab() const { return runtime_->config.vocab; }
int64_t Engine::max_context() const { return runtime_->config.max_context; }
std::optional<DeviceUse> Engine::UseOfDevice() const {
  const std::scoped_lock lock(runtime_->turn);
  return runtime_->backend->Use();
}
int64_t Engine::draft_length() const { return runtime_->config.draft.places; }
Sequence Engine::NewSequence() const { return NewSequenceWithRollback(0); }
Sequence Engine::NewSequenceWithRollback(int64_t max_reject) const {
  return {runtime_, max_reject};
}

}  // namespace lockstep
