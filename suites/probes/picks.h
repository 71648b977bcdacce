// Which compressed rows the indexers pick, and which layers attend to them.
#ifndef LOCKSTEP_SUITES_PROBES_PICKS_H_
#define LOCKSTEP_SUITES_PROBES_PICKS_H_

#include "suites/probes/builder.h"

namespace lockstep {

// The picks at each ratio, and then the candidates. The checkpoint needs the sinks of MarkWiring.
std::vector<Probe> PickProbes(ProbeBuilder& builder);

// Names layers that do not attend to the rows that their index source picked rightly. Empty if that
// is not what went wrong.
std::string ExplainReusedPicks(const Evidence& evidence);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_PICKS_H_
