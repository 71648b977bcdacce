// The probes for several sequences and for rollback. They show every piece of the state at once.

#ifndef LOCKSTEP_SUITES_PROBES_SLOT_PROBES_H_
#define LOCKSTEP_SUITES_PROBES_SLOT_PROBES_H_

#include <vector>

#include "suites/probes/builder.h"

namespace lockstep {

// From this position on, every layer with compressed rows has more of them than it picks.
inline constexpr int64_t kSlotProbeDropping = 1100;

std::vector<Probe> SlotProbes(ProbeBuilder& builder);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_SLOT_PROBES_H_
