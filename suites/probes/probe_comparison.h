// Compares an engine's logits with lockstep's own, within a probe's tolerances.
#ifndef LOCKSTEP_SUITES_PROBES_PROBE_COMPARISON_H_
#define LOCKSTEP_SUITES_PROBES_PROBE_COMPARISON_H_

#include "harness/cases/comparison.h"
#include "suites/probes/probe.h"

namespace lockstep {

// `model` is the probe's checkpoint, and no case goes past `length` tokens. If `failed_before`
// names a probe that this one relies on, a failure says what was seen, and names no mechanism.
std::unique_ptr<Comparison> ProbeComparison(Probe probe, const Model& model, const Knobs& knobs,
                                            int64_t length, std::string failed_before = "");

// The ids of the logits that the probe reads at the positions from `begin` to before `end`.
std::vector<int32_t> LogitsRead(const Probe& probe, const Text& text, int64_t begin, int64_t end);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_PROBE_COMPARISON_H_
