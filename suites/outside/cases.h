// The ways in which an external engine is given the text of a checkpoint.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASES_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASES_H_

#include <set>
#include <string>
#include <vector>

#include "harness/cases/case_builder.h"
#include "harness/protocol/remote_subject.h"
#include "suites/probes/probe.h"

namespace lockstep {

struct CaseOptions {
  std::vector<int64_t> blocks;
  bool blocks_named;  // Then a block that a text cannot hold is listed as left out.
  uint64_t seed;
  std::set<std::string> can;            // What the engine offers.
  SlotLimits limits = kMostSlotLimits;  // What it grants, as far as that is known.

  EngineKind kind() const { return KindOf(can); }
};

// The capacity that an engine is told to start with, unless the context is shorter.
inline constexpr int64_t kPortCapacity = 32768;

// The prefill of a probe that fits a gain.
inline constexpr int64_t kGainPrefill = 264;

// As in Probe.
struct ProbeText {
  std::string name;
  int64_t length, focus, steps;
  Schedules schedules;
};

// A case's label.block names its schedule. One that `needs` a word that the engine lacks says so in
// `left_out`.
CaseBuilder NewCase(const CaseOptions& options, std::string schedule, std::string name,
                    const std::vector<const char*>& needs = {});

std::vector<Case> ProbeCases(const CaseOptions& options, const ProbeText& text);
// The first measures whether the engine repeats itself at all.
std::vector<Case> ExactCases(const CaseOptions& options, int64_t length);
std::vector<Case> NoiseCases(const CaseOptions& options, int64_t length);

// A word of the protocol's `can` that the steps need and that `can` lacks, or nothing.
std::string MissingCapability(const Case& c, const std::set<std::string>& can);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASES_H_
