#include "harness/traces/stage_rules.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

std::string_view Name(StageRule rule) {
  switch (rule) {
    case StageRule::kRounded:
      return "99.9% equal, none far off";
    case StageRule::kClose:
      return "within 1e-4";
    case StageRule::kNear:
      return "within 2^-7";
    case StageRule::kExact:
      return "equal";
    case StageRule::kChoice:
      return "equal, or at the cut";
    case StageRule::kNotCompared:
      break;
  }
  return "not compared";
}

StageRule RuleOf(Stage stage) {
  switch (stage) {
    case Stage::kCandidateMargin:
    case Stage::kIndexMargin:
    case Stage::kIndexCut:
    case Stage::kExpertMargin:
      return StageRule::kNotCompared;
    case Stage::kEngramGate:
    case Stage::kAttnPre:
    case Stage::kAttnPost:
    case Stage::kAttnComb:

    case Stage::kExpertWeights:
    case Stage::kLogits:
      return StageRule::kClose;
    case Stage::kFfnPre:
    case Stage::kFfnPost:
    case Stage::kFfnComb:
      return StageRule::kNear;
    case Stage::kEngramRows:
      return StageRule::kExact;
    case Stage::kCandidateBlocks:
    case Stage::kIndexIds:
    case Stage::kExpertIds:
      return StageRule::kChoice;
    default:
      return StageRule::kRounded;
  }
}

// How far one value may be off. A rounding that tips the other way moves a value by one step, and a
// stage may hold several; the coarsest grid's step is a third of a row's largest value.
double Allowance(Stage stage, std::span<const float> row) {
  const StageRule rule = RuleOf(stage);
  if (rule != StageRule::kRounded) return rule == StageRule::kNear ? kBf16Step : kCloseEnough;
  float peak = 0;
  for (const float value : row) peak = std::max(peak, std::abs(value));
  return peak * (Info(stage).axis == Axis::kRows ? 0.35 : 0.125);
}

// How far an engine may be off in a whole row, if it rounds in other places or not at all.
double RowAllowance(Stage stage, bool rows_on_the_grid) {
  switch (stage) {
    case Stage::kAttnHeads:
      // The reference can keep rows only quantised, which moves the shares if they were not.
      return rows_on_the_grid ? 0.05 : 0.7;
    case Stage::kIndexK:
    case Stage::kCompressedKv:
    case Stage::kMoeOut:
      return 0.35;
    case Stage::kQ:
    case Stage::kWindowKv:
    case Stage::kAttnOut:
    case Stage::kEngramGate:
      return 0.15;
    default:
      return 0.04;
  }
}

}  // namespace lockstep
