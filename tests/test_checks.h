// What the suites' tests share: a small check, and ways to break its subject.
#ifndef LOCKSTEP_TESTS_TEST_CHECKS_H_
#define LOCKSTEP_TESTS_TEST_CHECKS_H_

#include "engine/seams.h"
#include "faults/faults.h"
#include "model/test_models.h"
#include "suites/own/check.h"

namespace lockstep {

inline Model SmallModel() { return {"small", CheckpointOfShape("small")}; }

inline CheckOptions SmallCheck(std::vector<std::string> suites, Context context = {60, false}) {
  CheckOptions options;
  options.suites = std::move(suites);
  options.blocks = {1, 16};
  options.contexts = {context};
  options.budget_minutes = 1e4;
  options.knobs.threads = 1;
  return options;
}

inline SubjectMaker SoundEngine() { return EngineWithFault(""); }

inline SubjectMaker WithPlans(const std::function<void(BlockPlan&)>& change) {
  Seams seams;
  seams.planner = [change](const Config& config, const BlockRequest& request) {
    BlockPlan plan = PlanBlock(config, request);
    change(plan);
    return plan;
  };
  return [seams](const Model& model, const Knobs& knobs) {
    return EngineSubject(model, knobs, seams);
  };
}

// `Broken` is a SubjectWrapper.
template <typename Broken>
SubjectMaker Wrapped() {
  return [](const Model& model, const Knobs& knobs) {
    return std::make_unique<Broken>(EngineSubject(model, knobs));
  };
}

// What the first failure says, or the verdict if there is none.
inline std::string OutcomeOf(const SubjectMaker& subject, const CheckOptions& options) {
  const CheckReport report = RunCheck(SmallModel(), subject, options);
  for (const CaseResult& c : report.cases) {
    if (c.status == Status::kFail) return c.label.name + ": " + c.detail;
  }
  return std::string(Name(report.verdict()));
}

}  // namespace lockstep

#endif  // LOCKSTEP_TESTS_TEST_CHECKS_H_
