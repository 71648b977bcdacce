// The checkpoints that an external engine is given, each with its cases and its comparison.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_

#include <functional>
#include <set>

#include "harness/cases/comparison.h"

namespace lockstep {

struct CaseGroup {
  std::string suite;
  std::string name;

  // Writes its checkpoint into a folder, or finds it there.
  std::function<Model(const Path&)> model;
  std::function<std::unique_ptr<Comparison>(const Model&)> comparison;
  // For an engine that offers these.
  std::function<std::vector<Case>(const std::set<std::string>& can)> cases;
};

struct OutsideSettings {
  Model model;
  Knobs knobs;
  std::vector<int64_t> blocks;
  int64_t context = 32768;
  uint64_t seed = 0;
  bool blocks_named = false;
};

// A group needs only mechanisms that those before it show, so the first to fail is nearest the
// cause. No text holds the image token. `settings` must outlive the groups.
std::vector<CaseGroup> OutsideGroups(const OutsideSettings& settings);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
