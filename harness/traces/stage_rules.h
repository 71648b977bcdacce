// How near each stage of a foreign trace must come to the reference. docs/traces.md has the table.
#ifndef LOCKSTEP_HARNESS_TRACES_STAGE_RULES_H_
#define LOCKSTEP_HARNESS_TRACES_STAGE_RULES_H_

#include <span>
#include <string_view>

#include "model/tap.h"

namespace lockstep {

inline constexpr double kCloseEnough = 1e-4;
inline constexpr float kBf16Step = 0x1p-7F;

enum class StageRule {
  kNotCompared,  // The trace lacks its inputs; or a margin, which depends on how scores are
                 // rounded.
  kRounded,  // At least 99.9% of the values are equal, and none is off by more than a step or two.
  kClose,    // Never rounded: every value is within 1e-4.
  // Likewise, but their input is the stream after attention, which is rounded and not in a trace.
  // One of its values may be off by a step, so they are within 2^-7.
  kNear,
  kExact,
  kChoice,  // An entry may differ only if its score lies at the cut.
};

std::string_view Name(StageRule rule);

StageRule RuleOf(Stage stage);

// For one value of `row`, in an engine with the model's own roundings.
double Allowance(Stage stage, std::span<const float> row);
// For a whole row, relative to its size, in any honest engine.
double RowAllowance(Stage stage, bool rows_on_the_grid);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_STAGE_RULES_H_
