// Drafts after everything that makes, keeps or takes back context rows. A wrong draft costs only
// speed, so no other case would notice.
#include <algorithm>

#include "suites/slot_schedules.h"

namespace lockstep {
namespace {

constexpr Step::Kind kDraft = Step::Kind::kDraft;

// A prefill may leave out the late layers, and with them rows that a draft needs.
void AfterPrefills(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t w = settings.window;
  b.Dirty(9, Logits::kLast);
  for (const int64_t length : {int64_t{1}, int64_t{2}, int64_t{47}, w, w + 1, 3 * w + 6})
    b.Prefill(length).Do(kDraft);
  b.Begin().Feed(3 * w + 3, Logits::kNone).Do(kDraft);
}

// A draft must change nothing that a later one sees.
void AfterSteps(const ScheduleSettings& settings, CaseBuilder& b) {
  b.Dirty(settings.window + 9, Logits::kLast).Prefill(std::max<int64_t>(settings.window - 7, 1));
  for (int i = 0; i < 12; ++i) b.Do(kDraft).Steps(1);
  b.Do(kDraft).Do(kDraft);
  if (!settings.offers("blocks")) return;
  for (const int64_t size : {int64_t{2}, int64_t{7}, settings.window + 3}) b.Block(size).Do(kDraft);
}

void AfterRestores(const ScheduleSettings& settings, CaseBuilder& b) {
  for (const int64_t length : {int64_t{45}, settings.window + 22}) {
    b.Prefill(length).Do(Step::Kind::kSave).Dirty(length + 3, Logits::kLast);
    b.Do(Step::Kind::kRestore).Do(kDraft).Steps(2).Do(kDraft);
  }
  b.Do(Step::Kind::kReopen).Do(Step::Kind::kRestore).Do(kDraft);
}

// As in a reply: a draft, its verification, and the next.
void AfterRollbacks(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t depth = std::min<int64_t>(settings.limits.max_reject, 5);
  b.Prefill(std::max<int64_t>(settings.window - 24, 1));
  for (int64_t round = 0; round < 3 * (depth + 1); ++round)
    b.Verify(depth, round % (depth + 1)).Do(kDraft);
  const int64_t size = settings.window + 11;
  b.Verify(size, size - settings.limits.max_reject).Do(kDraft);
}

void InSlots(const ScheduleSettings& settings, CaseBuilder& b) {
  const bool ragged = settings.offers("ragged") && settings.offers("blocks");
  b.In(0).Prefill(50).In(1).Prefill(settings.window + 3).Do(kDraft).In(0).Do(kDraft);
  for (const int64_t round : {0, 1, 2, 3, 4}) {
    const int64_t first = round % 2;
    b.Batch([&] {
      for (const int64_t slot : {first, 1 - first})
        b.In(slot).Block(ragged && round < 2 ? 3 + slot : 1, Logits::kLast);
    });
    b.In(0).Do(kDraft).In(1).Do(kDraft);
  }
  if (ragged && settings.offers("rollback") && settings.offers("all_logits")) {
    const int64_t depth = std::min<int64_t>(settings.limits.max_reject, 5);
    b.Batch([&] { b.In(1).Verify(depth, depth / 2).In(0).Verify(depth, 0); });
    b.In(0).Do(kDraft).In(1).Do(kDraft);
  }
  if (!settings.offers("snapshots")) return;
  b.In(0).Do(Step::Kind::kSave).Steps(3).In(1).Do(Step::Kind::kRestore).Do(kDraft).In(0).Do(kDraft);
}

// The later prompts add so little that a hit leaves fewer than W tokens to compute.
void AfterPrompts(const ScheduleSettings& settings, CaseBuilder& b) {
  b.knobs().guard_tokens = 3;
  const int64_t length = 2 * settings.window + 9;
  b.Prompt(length).Do(kDraft).Dirty(length + 2, Logits::kLast);
  b.Prompt(length + 5).Do(kDraft).Prompt(length + 5).Do(kDraft);
}

}  // namespace

std::vector<Schedule> DraftSchedules(const ScheduleSettings& settings) {
  const auto brief = [](CaseBuilder& b) { b.Dirty(3, Logits::kLast).Prefill(2).Do(kDraft); };
  std::vector<Schedule> schedules = {
      {"draft", "a first draft", Schedule::kBrief, {"drafts"}, brief}};
  const auto add = [&](const char* row, const char* name, std::vector<const char*> needs,
                       auto write) {
    needs.push_back("drafts");
    schedules.push_back(
        {row, name, Schedule::kLong, std::move(needs), std::bind_front(write, settings)});
  };
  add("draft", "after prefills", {}, AfterPrefills);
  add("draft", "between steps and blocks", {}, AfterSteps);
  add("restored", "after a restore", {"snapshots"}, AfterRestores);
  add("rolled back", "after a rollback", {"blocks", "all_logits", "rollback"}, AfterRollbacks);
  add("in slots", "of several sequences", {"slots"}, InSlots);
  add("prompted", "after the prefix cache", {"prompt"}, AfterPrompts);
  return schedules;
}

}  // namespace lockstep
