// The ways in which an outside engine is given a trial's text.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASES_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASES_H_

#include <set>
#include <string>
#include <vector>

#include "suites/outside/case_groups.h"
#include "suites/probes/probe.h"

namespace lockstep {

// A case's label.block names its schedule. One that needs what the engine lacks says so in
// `lacking`.
struct Audience {
  const OutsideSettings& settings;
  const std::set<std::string>& can;
};

// With `restarts`, also across a new process and through the prefix cache, which costs more starts.
std::vector<Case> ProbeCases(const Audience& audience, const Probe& probe, bool restarts);
std::vector<Case> PromptCases(const Audience& audience, int64_t length);
std::vector<Case> FarCases(const Audience& audience, const Probe& probe, bool restarts);
// The first measures whether the engine repeats itself at all.
std::vector<Case> ExactCases(const Audience& audience, int64_t length);
std::vector<Case> NoiseCases(const Audience& audience, int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASES_H_
