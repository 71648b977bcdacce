// The ways in which an external engine is given the text of a checkpoint.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASES_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASES_H_

#include <set>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "suites/probes/probe.h"

namespace lockstep {

struct CaseOptions {
  std::vector<int64_t> blocks;
  bool blocks_named;  // Then a block that a text cannot hold is listed as left out.
  uint64_t seed;
  std::set<std::string> can;  // What the engine offers.
};

// A case's label.block names its schedule. One that needs what the engine lacks says so in
// `left_out`.
//
// With `restarts`, also across a new process and through the prefix cache, which costs more starts.
std::vector<Case> ProbeCases(const CaseOptions& options, const Probe& probe, bool restarts);
std::vector<Case> PromptCases(const CaseOptions& options, int64_t length);
std::vector<Case> FarCases(const CaseOptions& options, const Probe& probe, bool restarts);
// The first measures whether the engine repeats itself at all.
std::vector<Case> ExactCases(const CaseOptions& options, int64_t length);
std::vector<Case> NoiseCases(const CaseOptions& options, int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASES_H_
