// The check of an engine that is another program.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CHECK_H_
#define LOCKSTEP_SUITES_OUTSIDE_CHECK_H_

#include "harness/protocol/remote_subject.h"
#include "suites/check_options.h"
#include "suites/outside/checkpoint.h"

namespace lockstep {

// Repro files go into `out`. After Ctrl-C it returns a report of what ran.
CheckReport CheckOutside(const ProbeModel& model, Launcher& launcher, const CheckOptions& options,
                         const Path& out);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CHECK_H_
