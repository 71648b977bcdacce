#include "engine/loaded_model.h"

#include "model/rotation.h"

namespace lockstep {

LoadedModel::LoadedModel(const Checkpoint& checkpoint, Revision revision, Backend& backend)
    : config(checkpoint.config()),
      engram(checkpoint.engram()),
      revision(revision),
      weights(checkpoint.weights()),
      draft(checkpoint.draft_weights()),
      constants_(backend) {
  const auto share = [&](const WeightLayout& /*layout*/, Matrix& m) {
    if (m.format != Format::kFp8Rows && m.format != Format::kFp4 && &m != &draft.markov_embed)
      m = constants_.Shared(m);
  };
  ForEachWeight(config, weights, share);
  ForEachDraftWeight(config, draft, share);
  if (config.has_draft()) {
    draft.stages.embed = weights.embed;
    draft.stages.head = weights.head;
    mean_reading =
        constants_.Keep(std::vector<float>(config.copies, 1 / static_cast<float>(config.copies)));
  }
  window_frequencies = constants_.Keep(Frequencies(config, false));
  compressed_frequencies = constants_.Keep(Frequencies(config, true));
}

}  // namespace lockstep
