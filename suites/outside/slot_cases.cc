#include "suites/outside/slot_cases.h"

#include <algorithm>

#include "suites/probes/checkpoints.h"
#include "suites/probes/slot_probes.h"
#include "suites/slot_schedules.h"

namespace lockstep {
namespace {

constexpr int64_t kProbeWindow = 128;

ScheduleSettings SettingsOfEngine(const CaseOptions& options, int64_t all_picked,
                                  int64_t dropping) {
  // The cases of an engine that grants nothing are written all the same, and are left out.
  return {kProbeWindow,
          all_picked,
          dropping,
          options.seed,
          {std::clamp<int64_t>(options.limits.slots, 2, kScheduleLimits.slots),
           std::clamp<int64_t>(options.limits.max_reject, 1, kScheduleLimits.max_reject)},
          [can = options.can](const char* word) { return can.contains(word); }};
}

Case CaseOfSchedule(const CaseOptions& options, const Schedule& schedule) {
  CaseBuilder builder = NewCase(options, schedule.row, schedule.name, schedule.needs);
  schedule.write(builder);
  Case& c = builder.draft();
  c.knobs = {};
  if (c.left_out.empty() && c.Limits().Max(options.limits) != options.limits)
    c.left_out = c.Limits().slots > options.limits.slots ? "the engine grants only one slot"
                                                         : "the engine grants a max_reject of 0";
  return c;
}

// An engine that lacks the feature is told so once, and not for each schedule.
std::vector<Case> CasesOfSchedules(const CaseOptions& options, std::vector<Schedule> schedules,
                                   const char* word) {
  if (options.kind() != EngineKind::kSequence) return {};
  if (!options.can.contains(word) && !schedules.empty()) schedules.resize(1);
  std::vector<Case> cases;
  cases.reserve(schedules.size());
  for (const Schedule& schedule : schedules) cases.push_back(CaseOfSchedule(options, schedule));
  return cases;
}

// The schedule with that name, after each of its texts in one feed.
std::vector<Case> AfterEachTextAlone(const CaseOptions& options,
                                     const std::vector<Schedule>& schedules,
                                     std::initializer_list<std::string_view> names) {
  std::vector<Case> cases;
  if (!options.can.contains("invariant") || !options.can.contains("all_logits") ||
      options.kind() != EngineKind::kSequence)
    return cases;
  for (const Schedule& schedule : schedules) {
    if (std::ranges::count(names, schedule.name) == 0) continue;
    Case c = CaseOfSchedule(options, schedule);
    if (!c.left_out.empty()) continue;
    CaseBuilder alone({}, kMaxContext);
    for (const auto& [text, length] : c.Lengths()) alone.In(0, text).Begin().Block(length);
    c.steps.insert(c.steps.begin(), alone.draft().steps.begin(), alone.draft().steps.end());
    cases.push_back(std::move(c));
  }
  return cases;
}

}  // namespace

std::optional<std::vector<Case>> SlotCases(const CaseOptions& options, const ProbeText& text) {
  const ScheduleSettings settings = SettingsOfEngine(options, kReleasedPicks, kSlotProbeDropping);
  if (text.schedules == Schedules::kRollbacks)
    return CasesOfSchedules(options, RollbackSchedules(settings), "rollback");
  if (text.schedules == Schedules::kDrafts)
    return CasesOfSchedules(options, DraftSchedules(settings), "drafts");
  const bool is_long = text.schedules == Schedules::kLongBatches;
  if (!is_long && text.schedules != Schedules::kShortBatches) return std::nullopt;
  std::vector<Schedule> schedules = BatchSchedules(settings);
  std::erase_if(schedules, [&](const Schedule& schedule) {
    return (schedule.size == Schedule::kLong) != is_long ||
           (is_long && !options.can.contains("slots"));
  });
  return CasesOfSchedules(options, std::move(schedules), "slots");
}

std::vector<Case> InvariantBatchCases(const CaseOptions& options) {
  return AfterEachTextAlone(options, BatchSchedules(SettingsOfEngine(options, 16, 40)),
                            {"batches of every size", "several blocks in one pass"});
}

std::vector<Case> InvariantRollbackCases(const CaseOptions& options) {
  return AfterEachTextAlone(
      options, RollbackSchedules(SettingsOfEngine(options, 16, 40)),
      {"across the end of the ring and of top-k", "different counts in several slots"});
}

}  // namespace lockstep
