// The ways in which a probe is given to an engine that keeps no sequence.
#ifndef LOCKSTEP_SUITES_OUTSIDE_STATELESS_CASES_H_
#define LOCKSTEP_SUITES_OUTSIDE_STATELESS_CASES_H_

#include <optional>

#include "suites/outside/cases.h"

namespace lockstep {

// Nothing if the usual cases suit this engine.
std::optional<std::vector<Case>> StatelessCases(const CaseOptions& options, const ProbeText& text);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_STATELESS_CASES_H_
