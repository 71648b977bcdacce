// The checkpoints that hold the probes. Each has the released skeleton and usual counts.
#ifndef LOCKSTEP_SUITES_PROBES_CHECKPOINTS_H_
#define LOCKSTEP_SUITES_PROBES_CHECKPOINTS_H_

#include "suites/probes/design.h"
#include "suites/probes/probe.h"

namespace lockstep {

// Part of the name of a checkpoint's folder, and of a repro file. It changes whenever the weights
// or the texts of a probe do.
inline constexpr int kProbeVersion = 3;
// The context that the probes cross unless another is named.
inline constexpr int64_t kDefaultProbeContext = 65536;
inline constexpr int64_t kReleasedPicks = 512;
// A far text goes this many tokens past its context.
inline constexpr int64_t kFarOverrun = 600;

struct ProbeOptions {
  Config widths;  // The probes take its widths and head sizes, where those are large enough.
  bool engram = true;
  int64_t context = kDefaultProbeContext;
  int64_t longest_block = 512;
  bool full_far = false;  // The far probes run on the first checkpoint, and not on a shorter one.
  // Keeps only the widths that the logits depend on. Such a checkpoint gives the expected logits of
  // a wide one many times faster.
  bool narrowed = false;
};

enum class ProbeCheckpointKind {
  kMain,
  kSelection,
  kDeep,
  kCounts,
  kTwin,
  kFar,
  kSlots,
  kDraft,
  kServer
};
inline constexpr std::array<std::string_view, 9> kProbeCheckpointNames = {
    "main", "selection", "deep", "counts", "twin", "far", "slots", "draft", "server"};

struct ProbeCheckpoint {
  Json shape;
  std::function<Design()> design;
  // Each relies only on mechanisms that those before it show, here and in the checkpoints before.
  std::vector<Probe> probes;
};

ProbeCheckpoint BuildProbeCheckpoint(ProbeCheckpointKind kind, const ProbeOptions& options);

// Random weights, as the preset skeleton has, at those widths. With `fixed_routing` every token
// takes the same experts. The end token's logit is always 0, so it is never the top one.
Design RandomCheckpoint(const ProbeOptions& options, bool fixed_routing);

// Whether zeros are most of a checkpoint at those widths.
bool IsWide(const Config& widths);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_CHECKPOINTS_H_
