// Checks a foreign trace stage by stage. The reference computes each stage from the trace's own
// inputs, so that differences in rounding cannot pile up.
#ifndef LOCKSTEP_HARNESS_TRACES_STAGES_H_
#define LOCKSTEP_HARNESS_TRACES_STAGES_H_

#include <string>
#include <vector>

#include "golden/trace.h"
#include "harness/subject/subject.h"
#include "harness/traces/stage_rules.h"

namespace lockstep {

// Over all layers and all positions at which the trace has the stage's inputs.
struct StageScore {
  Stage stage;
  StageRule rule;
  int64_t values = 0;
  int64_t unequal = 0;
  int64_t wrong = 0;  // Unequal beyond what the rule allows for one value.
  std::string first;  // The first wrong value or, for a rounded stage, the first unequal one.

  // Rows that are further off than any honest rounding takes them, and the first of those.
  int64_t far_rows = 0;
  std::string first_far{};
  double worst_row = 0;  // Its error's root mean square, over the row's own.

  // Whether it has the model's own roundings.
  bool exact() const {
    return wrong == 0 && (rule != StageRule::kRounded || 1000 * unequal <= values);
  }
};

// `trace` is in published numerics, from position 0. Stages that it lacks are left out.
std::vector<StageScore> CompareStages(const Model& model, const Trace& trace);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_STAGES_H_
