// The stream itself: the way from the embedding to the logits, and the mixing of its copies.
#ifndef LOCKSTEP_SUITES_PROBES_STREAM_PROBES_H_
#define LOCKSTEP_SUITES_PROBES_STREAM_PROBES_H_

#include "suites/probes/builder.h"

namespace lockstep {

// No layer writes anything for these tokens, given the values `quiet`. The last probe's stream is
// so small that it relies on engram's gates being shut.
std::vector<Probe> HeadProbes(ProbeBuilder& builder, const TokenValues& quiet);
// Fails only if attention and the experts are wrong alike. What engram adds is a control.
Probe WritingProbe(Range tokens, const ReadoutGroup& attention, const ReadoutGroup& experts,
                   const ReadoutGroup& engram);

// For a checkpoint of at least five layers whose experts no other probe uses.
std::vector<Probe> MixingProbes(ProbeBuilder& builder);
// Each layer from the last kv source on passes a token on from the far end of its window.
Probe LateLayersProbe(ProbeBuilder& builder);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_STREAM_PROBES_H_
