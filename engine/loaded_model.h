// A checkpoint as a back end sees it.
#ifndef LOCKSTEP_ENGINE_LOADED_MODEL_H_
#define LOCKSTEP_ENGINE_LOADED_MODEL_H_

#include "engine/constants.h"
#include "model/checkpoint.h"
#include "model/revision.h"

namespace lockstep {

// All pointers are the back end's, but for the engram tables, which stay on the host, and the
// routed experts, which are their shards' to load.
struct LoadedModel {
  LoadedModel(const Checkpoint& checkpoint, Revision revision, Backend& backend);

  const Config& config;
  const Engram& engram;
  Revision revision;
  Weights weights;

  const float* window_frequencies;
  const float* compressed_frequencies;

  // With a draft head. Its Markov embedding stays on the host too.
  DraftWeights draft;
  const float* mean_reading = nullptr;  // Reading weights that give the mean of the copies.

 private:
  Constants constants_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_LOADED_MODEL_H_
