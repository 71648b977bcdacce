// The probe of the draft head. A draft's logits list the rows that its places see, and show each
// other part of a stage alone.

#ifndef LOCKSTEP_SUITES_PROBES_DRAFT_PROBE_H_
#define LOCKSTEP_SUITES_PROBES_DRAFT_PROBE_H_

#include "suites/probes/builder.h"

namespace lockstep {

// The changes to the shape skeleton that give it a draft head like the released one.
Json DraftHeadOfSkeleton();

Probe DraftProbe(ProbeBuilder& builder);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_DRAFT_PROBE_H_
