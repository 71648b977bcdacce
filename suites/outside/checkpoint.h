// The checkpoints that an external engine is given.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CHECKPOINT_H_
#define LOCKSTEP_SUITES_OUTSIDE_CHECKPOINT_H_

#include <functional>
#include <optional>

#include "harness/subject/subject.h"
#include "suites/probes/design.h"

namespace lockstep {

// What --model gives the check of an external engine: always widths, and perhaps weights.
struct ProbeModel {
  Model model;  // Its checkpoint is null if there are only widths.
  Config config;
};

inline ProbeModel WithWidths(const Model& model) { return {model, model.config()}; }
// `name` is a preset, a checkpoint, a config.json, or a folder that has one and no weights.
ProbeModel OpenProbeModel(const std::string& name, Revision revision, const Knobs& knobs);

struct TestCheckpoint {
  std::string name;
  Json shape{};
  std::function<Design()> design = nullptr;
  // If given, it has the same logits and is quicker to run.
  std::function<Design()> narrowed = nullptr;
  bool bfloat16 = false;
  std::optional<Model> given{};  // The user's own, in place of a design.

  // Its folder under `cache`, where it is written on first use. The name stays from run to run, so
  // that an engine can keep a conversion of it.
  Path Cached(const Path& cache) const;
  void Write(const Path& folder) const;
  // What lockstep's engine runs for the expected logits of the checkpoint in `folder`. It may write
  // that into `scratch`.
  Model ForExpectedLogits(const Path& folder, const Path& scratch, Revision revision) const;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CHECKPOINT_H_
