// The cases of the suites batch, rollback and draft, for an external engine that keeps sequences.

#ifndef LOCKSTEP_SUITES_OUTSIDE_SLOT_CASES_H_
#define LOCKSTEP_SUITES_OUTSIDE_SLOT_CASES_H_

#include <optional>
#include <vector>

#include "suites/outside/cases.h"

namespace lockstep {

// Nothing for a probe of another suite.
std::optional<std::vector<Case>> SlotCases(const CaseOptions& options, const ProbeText& text);

// For an engine that promises 'invariant': a text alone, and then in batches, or with rollbacks.
std::vector<Case> InvariantBatchCases(const CaseOptions& options);
std::vector<Case> InvariantRollbackCases(const CaseOptions& options);
// The length of their texts.
inline constexpr int64_t kInvariantSlotText = 560;

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_SLOT_CASES_H_
