// A checkpoint as a back end sees it.
#ifndef LOCKSTEP_ENGINE_LOADED_MODEL_H_
#define LOCKSTEP_ENGINE_LOADED_MODEL_H_

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "model/checkpoint.h"
#include "model/revision.h"

namespace lockstep {

// One layer's routed experts, as three tables by expert.
struct ExpertTables {
  const Matrix* w1;
  const Matrix* w2;
  const Matrix* w3;
};

// All pointers are the back end's, but for the engram tables: those stay on the host.
struct LoadedModel {
  LoadedModel(const Checkpoint& checkpoint, Revision revision, Backend& backend);

  const Config& config;
  const Engram& engram;
  Revision revision;
  Weights weights;
  std::vector<ExpertTables> experts;  // By layer.
  const float* window_frequencies;
  const float* compressed_frequencies;

 private:
  template <typename T>
  const T* Keep(const std::vector<T>& constants, Backend& backend);

  std::vector<std::unique_ptr<Memory>> kept_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_LOADED_MODEL_H_
