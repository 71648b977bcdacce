#include "engine/runtime.h"

#include <algorithm>
#include <cmath>

#include "engine/device_weights.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/launches.h"
#include "model/fingerprint.h"

namespace lockstep {
namespace {

// A device must have room for this process's weights, the longest pass and one sequence.
std::unique_ptr<Backend> PlannedBackend(const std::shared_ptr<const Checkpoint>& checkpoint,
                                        const Knobs& knobs) {
  if (knobs.backend == "cpu") return MakeBackend(knobs);
  const Config& config = checkpoint->config();
  const int64_t ranks = RanksOf(knobs);
  const std::vector<int64_t> starts = ShardStarts(knobs.shards, config.experts, ranks);
  const int64_t experts = std::ssize(starts) == ranks + 1 ? starts[1] : config.experts;
  const int64_t index_score_bytes =
      config.kv_sources.empty()
          ? 0
          : std::min(cuda::Scratch::kBudgetBytes, 4 * knobs.chunk_tokens * config.max_context);
  return DeviceWeights::BackendFor(
      checkpoint, knobs, WeightBytesOfRank(config, 0, experts),
      Workspace(config, knobs.chunk_tokens, *MakeCpuBackend("scalar", 1)).MostBytes() +
          index_score_bytes +
          StateBytes(config, std::min(knobs.prealloc_tokens, config.max_context)));
}

}  // namespace

std::unique_ptr<Backend> MakeBackend(const Knobs& knobs) {
  // Knobs that were set in code get the checks of those from the environment.
  Knobs checked;
  for (const Knob& knob : KnobTable()) knob.Set(checked, knob.Get(knobs));
  if (knobs.backend != "cpu") {
    std::optional<int64_t> simulated_bytes;
    if (knobs.simulator_memory_gb)
      simulated_bytes = std::llround(std::ldexp(*knobs.simulator_memory_gb, 30));
    return MakeCudaBackend(knobs.backend == "cuda"
                               ? cuda::OpenGpu(knobs.device, knobs.rank_timeout_seconds)
                               : cuda::OpenSimulator(knobs.backend.ends_with("reversed"),
                                                     knobs.rank_timeout_seconds, simulated_bytes),
                           !knobs.exact());
  }
  if (!knobs.exact()) Refuse("DSV41_GEMM is cublas, which needs DSV41_BACKEND=cuda");
  return MakeCpuBackend(knobs.isa, knobs.threads > 0 ? knobs.threads : AvailableCores());
}

DraftStages::DraftStages(const Checkpoint& checkpoint, const Knobs& knobs, Backend& backend)
    : config(StageConfig(checkpoint.config())),
      most_sequences(std::clamp<int64_t>(knobs.chunk_tokens / checkpoint.config().draft.places, 1,
                                         kMaxSegments)),
      experts(config, checkpoint.draft_weights().stages, backend),
      workspace(config, most_sequences * checkpoint.config().draft.places, backend) {}

Runtime::Runtime(std::shared_ptr<const Checkpoint> opened, Knobs settings, Revision revision,
                 Seams given_seams)
    : checkpoint(std::move(opened)),
      config(checkpoint->config()),
      knobs(std::move(settings)),
      seams(std::move(given_seams)),
      store(seams.store(MakeStore(knobs))),
      backend(seams.backend(PlannedBackend(checkpoint, knobs))),
      model(*checkpoint, revision, *backend),
      experts(*checkpoint, knobs, *backend),
      workspace(config, knobs.chunk_tokens, *backend) {
  if (config.has_draft()) draft_stages.emplace(*checkpoint, knobs, *backend);
}

const SnapshotOwner& Runtime::owner() {
  const std::scoped_lock lock(owner_mutex_);
  if (owner_) return *owner_;
  const Digest weights = Fingerprint(*checkpoint, knobs.cache_dir);
  // A state that is not exact must never reach an engine that is.
  return owner_.emplace(SnapshotOwner{
      knobs.exact() ? weights : Hasher().Add(weights).Add(BytesOf(knobs.gemm)).Finish(),
      model.revision, DraftFingerprint(*checkpoint, knobs.cache_dir)});
}

std::shared_ptr<LiveState> Runtime::NewState(int64_t max_reject) {
  if (max_reject < 0 || max_reject > kMaxReject)
    Refuse("max_reject is {}, but must be from 0 to {}", max_reject, kMaxReject);
  const auto destroy = [this](LiveState* state) {
    const std::unique_ptr<LiveState> owned(state);
    const std::scoped_lock lock(turn);
    batch_graphs_.Forget(&state->caches());
    batch_graphs_.Forget(state->draft_caches());
  };
  std::shared_ptr<LiveState> state(
      new LiveState(config, *backend, turn, std::max(max_reject, config.draft.places)), destroy);
  state->Commit(std::min(knobs.prealloc_tokens, config.max_context));
  return state;
}

void Runtime::Run(const Pass& pass, Graphs& graphs) {
  UploadInputs(pass);
  Graphs::Key key{ShapeOf(pass), {}};
  bool may_capture =
      knobs.uses_graphs() && pass.length() <= knobs.replay_block && !pass.experts.sharded();
  for (const Segment& segment : pass.segments) {
    key.second.push_back(&segment.caches);
    may_capture = may_capture && segment.tap == nullptr;
  }
  if (!may_capture) return Forward(pass);
  (pass.segments.size() == 1 ? graphs : batch_graphs_).Run(*backend, std::move(key), [&] {
    Forward(pass);
  });
}

}  // namespace lockstep
