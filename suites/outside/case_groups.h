// A trial is one checkpoint for an outside engine, with its cases and a way to judge logits on it.
#ifndef LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
#define LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Logits that an engine returned, and what led up to them.
struct Answer {
  const std::vector<int32_t>& text;  // The tokens so far, and perhaps more.
  int64_t block_start;
  int64_t first;  // The position of the first row.
  std::span<const float> rows;
};

struct Finding {
  Location location;
  std::string meaning;
  Status status = Status::kFail;  // A skip is a judgement that could not be made.
  bool broken = false;            // No rounding could explain it.
};

class Assessor {
 public:
  virtual ~Assessor() = default;

  virtual Against against() const = 0;
  // The case's text and, for the next seed, the one that it strays into. In the trials of
  // OutsideGroups() it never holds the image token, on which engines differ by design.
  virtual std::vector<int32_t> Text(uint64_t seed) = 0;
  // These three go through one case. The last also says how near it came to failing, where 1 fails.
  virtual void Begin() = 0;
  virtual std::optional<Finding> Assess(const Answer& answer) = 0;
  virtual std::optional<Finding> End(CaseResult& result) = 0;
};

struct CaseGroup {
  std::string suite;
  std::string name;
  double weight = 1;  // Its share of the time.
  // Writes its checkpoint into a folder, or finds it.
  std::function<Model(const Path&)> model;
  std::function<std::unique_ptr<Assessor>(const Model&)> assessor;
  // For an engine with these abilities.
  std::function<std::vector<Case>(const std::set<std::string>& can)> cases;
};

struct OutsideSettings {
  Model model;
  Knobs knobs;
  std::vector<int64_t> blocks;
  int64_t context = 32768;
  uint64_t seed = 0;
};

// A trial needs only mechanisms that those before it show, so the first to fail is nearest the
// cause.
std::vector<CaseGroup> OutsideGroups(const OutsideSettings& settings);

// A trial without a name or cases, on the settings' own model, that demands the reference's bits.
CaseGroup ReferenceTrial(const OutsideSettings& settings, int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OUTSIDE_CASE_GROUPS_H_
