// The forward pass, written once for every back end and every kind of block.
#ifndef LOCKSTEP_ENGINE_FORWARD_H_
#define LOCKSTEP_ENGINE_FORWARD_H_

#include <span>

#include "engine/caches.h"
#include "engine/loaded_model.h"
#include "engine/plan.h"
#include "engine/shards/experts.h"
#include "engine/workspace.h"
#include "model/tap.h"

namespace lockstep {

// One sequence's block within a pass.
struct Segment {
  const BlockPlan& plan;
  const Caches& caches;
  const Caches* draft_caches;       // Null unless it gets context rows.
  std::span<const int32_t> tokens;  // The plan's lookback, then the block's own.
  Tap* tap;                         // May be null. It sees only what the pass computes.
};

// The segments' rows lie end to end. Products, mixing and experts see them all at once, and
// attention, the compressor and the indexer go by segment. What a layer leaves out must be the
// first rows, so only the first segment follows its plan's `layers`, and the others run whole.
struct Pass {
  const LoadedModel& model;
  const Config& config;  // This and the next two are the text model's, or the draft head's stages'.
  const Weights& weights;
  Experts& experts;
  Backend& backend;
  Workspace& workspace;
  std::span<const Segment> segments;

  const BlockPlan& first_plan() const { return segments.front().plan; }
  int64_t length() const;
  int64_t logit_rows() const;
};

// Fits the workspace to the pass and uploads all that depends on its tokens or their positions.
void UploadInputs(const Pass& pass);

// Advances the caches, and leaves the wanted logits in the workspace. Without a tap or shards it
// only runs operations, and they depend only on what ShapeOf() gives.
void Forward(const Pass& pass);
std::vector<int64_t> ShapeOf(const Pass& pass);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_FORWARD_H_
