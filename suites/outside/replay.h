// `repro` for an engine that is another program.
#ifndef LOCKSTEP_SUITES_OUTSIDE_REPLAY_H_
#define LOCKSTEP_SUITES_OUTSIDE_REPLAY_H_

#include "harness/diagnosis/repro_file.h"
#include "harness/protocol/remote_subject.h"
#include "suites/outside/checkpoint.h"

namespace lockstep {

// A case that names no probe must give the bits of the reference, and needs a model with weights.
CaseResult ReplayOutside(const ProbeModel& model, Launcher& launcher, const Repro& repro);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_REPLAY_H_
