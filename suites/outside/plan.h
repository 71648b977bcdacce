// Which cases the check of an external engine runs.
#ifndef LOCKSTEP_SUITES_OUTSIDE_PLAN_H_
#define LOCKSTEP_SUITES_OUTSIDE_PLAN_H_

#include "suites/check_options.h"
#include "suites/coverage.h"
#include "suites/outside/case_groups.h"

namespace lockstep {

// Throws an InputError for unusable options.
OutsideSettings SettingsFor(const ProbeModel& model, const CheckOptions& options);

// It depends on the options and on what the engine offers, and never on a clock.
class OutsidePlan {
 public:
  // At first for an engine that offers everything. Throws an InputError for unusable options.
  OutsidePlan(const ProbeModel& model, const CheckOptions& options);
  OutsidePlan(const OutsidePlan&) = delete;
  OutsidePlan& operator=(const OutsidePlan&) = delete;

  // Plans anew. If the engine's context is too short for the far probes, they are shortened, and
  // this returns true.
  bool Adapt(const std::set<std::string>& can, int64_t max_context);
  // For an engine that has granted less than it was asked for.
  void Limit(const SlotLimits& limits);

  // For an engine that does not open the short checkpoint of the far probes.
  void UseFullFarCheckpoint();

  const OutsideSettings& settings() const { return settings_; }
  const std::vector<CaseGroup>& groups() const { return groups_; }
  const std::set<std::string>& can() const { return can_; }
  const SlotLimits& limits() const { return limits_; }
  // The most that the cases on that group's checkpoint use.
  SlotLimits LimitsFor(size_t group) const;
  // Of the group with that number. There may be none.
  const std::vector<Case>& cases(size_t group) const { return cases_[group]; }
  // What it will run, in one line.
  std::string Text() const;
  // For the groups from `first` on, as a NumPy engine takes on one core.
  double NominalSeconds(size_t first = 0) const;

  static Coverage HowToTellCoverage();

 private:
  void ChooseCases();

  const CheckOptions& options_;
  OutsideSettings settings_;
  std::set<std::string> can_ = {"blocks", "all_logits", "snapshots", "prompt", "invariant",
                                "slots",  "ragged",     "rollback",  "drafts"};
  SlotLimits limits_ = kMostSlotLimits;
  std::vector<CaseGroup> groups_;
  std::vector<std::vector<Case>> cases_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_PLAN_H_
