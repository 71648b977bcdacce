// An external engine, through the checkpoints that it is given one after the other.
#ifndef LOCKSTEP_SUITES_OUTSIDE_SESSION_H_
#define LOCKSTEP_SUITES_OUTSIDE_SESSION_H_

#include "harness/cases/runner.h"
#include "harness/protocol/remote_subject.h"
#include "suites/outside/case_groups.h"

namespace lockstep {

// Gives the engine a store that starts empty and, unless the user has set one, a capacity that the
// far probe outgrows.
void SetEngineKnobs(Launcher& launcher, const OutsideSettings& settings);

class EngineSession {
 public:
  explicit EngineSession(Launcher& launcher) : launcher_(launcher), engine_{launcher.log} {}

  // Writes the checkpoint or finds it in the cache, and has the engine open it, unless it has. That
  // takes a new process unless the engine offers 'reopen'. If it does not work, this returns what
  // that makes of the case `first`. Throws an EngineMissing if the command is unusable.
  std::optional<CaseResult> Open(const TestCheckpoint& checkpoint, const OutsideSettings& settings,
                                 const SlotLimits& limits, const Case& first);

  // The next five are for after an Open() that worked. The first is for before any case.
  const RemoteSubject& engine() const { return *engine_.remote(); }
  // What gives the expected logits.
  const Model& model() const { return model_; }
  CaseResult Run(const Case& c, Comparison& comparison, const GoOn& go_on);
  // Ends the process. The next case starts another, which is asked for these limits.
  void Restart(const SlotLimits& limits) {
    engine_.subject.reset();
    limits_ = limits;
  }
  const SlotLimits& limits() const { return limits_; }

  // Whether the latest Open() ended in an error reply or a plain exit.
  bool refused() const { return refused_; }

 private:
  Launcher& launcher_;
  Path folder_;
  SlotLimits limits_;
  bool refused_ = false;
  std::optional<ScratchFolder> scratch_;
  Model model_;
  ExternalEngine engine_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_SESSION_H_
