// The checkpoint of one group of cases, and the external engine that has it open.
#ifndef LOCKSTEP_SUITES_OUTSIDE_OPEN_GROUP_H_
#define LOCKSTEP_SUITES_OUTSIDE_OPEN_GROUP_H_

#include "harness/cases/runner.h"
#include "harness/protocol/remote_subject.h"
#include "suites/outside/case_groups.h"

namespace lockstep {

inline constexpr int64_t kPortCapacity = 32768;

// Gives the engine a store that starts empty and, unless the user has set one, a capacity that the
// far probe outgrows.
void SetEngineKnobs(Launcher& launcher, const OutsideSettings& settings);

class OpenGroup {
 public:
  // Writes the group's checkpoint, or finds it in the cache.
  OpenGroup(Launcher& launcher, const CaseGroup& group, const OutsideSettings& settings);
  OpenGroup(Launcher& launcher, Model model, std::unique_ptr<Comparison> comparison);

  // Starts the engine. If that does not work, it returns what this makes of the case `first`.
  // Throws an EngineMissing if the command is unusable.
  std::optional<CaseResult> Start(const Case& first);
  // From a start that worked until the first case.
  const RemoteSubject& engine() const {
    return static_cast<const RemoteSubject&>(*engine_.subject);
  }
  CaseResult Run(const Case& c, const GoOn& go_on);

 private:
  Launcher& launcher_;
  Model model_;
  std::unique_ptr<Comparison> comparison_;
  ExternalEngine engine_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_OPEN_GROUP_H_
