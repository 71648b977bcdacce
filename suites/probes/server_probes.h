// Probes for a server, which shows only the last position of a prompt, and decodes only tokens that
// it has chosen itself.
#ifndef LOCKSTEP_SUITES_PROBES_SERVER_PROBES_H_
#define LOCKSTEP_SUITES_PROBES_SERVER_PROBES_H_

#include "suites/probes/engram.h"
#include "suites/probes/marks.h"

namespace lockstep {

// The channels of a window row that these probes need, besides the rotated ones.
inline constexpr int64_t kServerRowChannels = 100;

// Within each of these stretches of positions, the top logit is that of the text's next token. The
// first fills the window and goes on, and the others cross the powers of two up to `context`.
std::vector<Range> ReplyStretches(int64_t context);

// The first shows what a query saw that lies kPointerDistance before the end of a prompt. The
// second shows the state in the decode steps of a greedy reply.
std::vector<Probe> ServerProbes(ProbeBuilder& builder, int64_t context);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_SERVER_PROBES_H_
