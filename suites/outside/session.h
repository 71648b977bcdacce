// Takes an outside engine through the cases of one trial.
#ifndef LOCKSTEP_SUITES_OUTSIDE_SESSION_H_
#define LOCKSTEP_SUITES_OUTSIDE_SESSION_H_

#include <optional>

#include "harness/cases/runner.h"
#include "harness/protocol/remote_subject.h"
#include "suites/outside/case_groups.h"

namespace lockstep {

class Session {
 public:
  // Writes the trial's checkpoint. The engine starts when it is first needed, and again after a
  // crash.
  Session(Launcher& launcher, const CaseGroup& trial, const Path& folder);

  // Throws an EngineBroke or a EngineRefused.
  RemoteSubject& engine();

  // Stops at the first finding, and cuts `c` off after the step that made it.
  CaseResult Run(Case& c, const GoOn& go_on);

  // Of the last case.
  std::optional<EngineBroke::How> breakdown() const { return breakdown_; }
  // Whether it failed only by logits that differ.
  bool mismatched() const { return mismatched_; }

 private:
  std::optional<Finding> Take(const Step& step, const StepCursor& cursor, CaseResult& result);
  std::optional<Finding> Judge(const Answer& answer, CaseResult& result);
  std::vector<int32_t> Branched(int64_t kept) const;

  Launcher& launcher_;
  const CaseGroup& trial_;
  Model model_;
  std::unique_ptr<Assessor> assessor_;
  std::optional<RemoteSubject> engine_;
  std::vector<int32_t> text_, other_text_;
  std::optional<EngineBroke::How> breakdown_;
  bool mismatched_ = false;
  int64_t saved_position_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_SESSION_H_
