// `check` and `repro` for an engine that is another program.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CHECK_H_
#define LOCKSTEP_SUITES_OUTSIDE_CHECK_H_

#include "harness/diagnosis/repro_file.h"
#include "harness/protocol/remote_subject.h"
#include "suites/check_options.h"

namespace lockstep {

// Repro files go into `out`.
CheckReport CheckOutside(const Model& model, Launcher& launcher, const CheckOptions& options,
                         const Path& out);

// A case that names no probe is held to the bits of the reference, as far as the protocol can take
// it.
CaseResult ReplayOutside(const Model& model, Launcher& launcher, const Repro& repro);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CHECK_H_
