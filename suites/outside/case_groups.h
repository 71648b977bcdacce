// What an external engine is tested on: groups of cases, each with its checkpoint and its
// comparison.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_

#include <functional>
#include <set>

#include "harness/cases/comparison.h"
#include "suites/outside/checkpoint.h"
#include "suites/probes/checkpoints.h"

namespace lockstep {

struct CaseGroup {
  std::string suite{};
  std::string name{};
  std::shared_ptr<const TestCheckpoint> checkpoint;
  // For an engine that offers and grants these.
  std::function<std::vector<Case>(const std::set<std::string>& can, const SlotLimits& limits)>
      cases = nullptr;
  std::optional<Probe> probe{};
  // Of a group that is no probe.
  std::function<std::unique_ptr<Comparison>(const Model&)> other_comparison = nullptr;

  // The arguments are those of ProbeComparison().
  std::unique_ptr<Comparison> MakeComparison(const Model& model, const Knobs& knobs, int64_t length,
                                             std::string failed_before = "") const;
};

struct OutsideSettings {
  ProbeModel model;
  Knobs knobs;
  std::vector<int64_t> blocks;
  int64_t context = kDefaultProbeContext;
  uint64_t seed = 0;
  bool blocks_named = false;
  bool engram = true;
  bool bfloat16 = false;
  bool full_far = false;  // As in ProbeOptions.
};

// A group needs only mechanisms that those before it show, so the first to fail is nearest the
// cause. Those of one checkpoint follow each other. No text holds the image token.
std::vector<CaseGroup> OutsideGroups(const OutsideSettings& settings);

// The group that a repro file of version 1 names, for a case that ends at `length`.
std::optional<CaseGroup> Version1Group(const OutsideSettings& settings, const std::string& name,
                                       int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
