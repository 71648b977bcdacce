// The suites batch, rollback and draft: the schedules of slot_schedules.h, in each context.
#include <algorithm>

#include "base/json.h"
#include "model/presets.h"
#include "model/synth.h"
#include "suites/slot_schedules.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

ScheduleSettings SettingsOf(const Config& config, uint64_t seed) {
  int64_t ratio = 1;
  for (const LayerConfig& layer : config.layers) ratio = std::max(ratio, layer.ratio);
  return {config.window, config.index_topk, ratio * (config.index_topk + 4), seed};
}

// A context's own text is the first. The others start at 0, so far out a long sequence has short
// neighbours. Empty if the steps cannot start there.
std::optional<Case> CaseOf(const Scope& scope, const Schedule& schedule) {
  CaseBuilder trial({}, kMaxContext);
  schedule.write(trial);
  if (scope.midway() && std::ranges::any_of(trial.draft().steps, &Step::SendsPrompt))
    return std::nullopt;
  // Room for the tokens that are rejected at its end, or for a lead.
  const int64_t length = trial.draft().Length() + trial.draft().Limits().max_reject + 1;
  CaseBuilder builder = scope.NewCase(scope.Take(length), schedule.row, schedule.name);
  schedule.write(builder);
  return builder.draft();
}

// The first context gets every schedule, and later ones those with the given names.
std::vector<Case> CasesOf(const Scope& scope, const std::vector<Schedule>& schedules,
                          std::initializer_list<std::string_view> later_names) {
  std::vector<Case> cases;
  for (const Schedule& schedule : schedules) {
    const bool later = !scope.far() && std::ranges::count(later_names, schedule.name) > 0;
    if (schedule.size != Schedule::kBrief && !later && !(scope.first && !scope.far())) continue;
    if (const std::optional<Case> c = CaseOf(scope, schedule)) cases.push_back(*c);
  }
  return cases;
}

// The cases of that row again, with passes that a chunk cuts short, and with shards.
void AddOtherKnobs(const Scope& scope, const std::string& row, std::vector<Case>& cases) {
  const auto found = std::ranges::find(cases, row, [](const Case& c) { return c.label.block; });
  if (!scope.first || found == cases.end()) return;
  Case c = *found;
  for (Step& step : c.steps) step.timed = false;
  c.label.name += ", in chunks of 7, with the experts in shards";
  c.knobs.chunk_tokens = 7;
  if (c.knobs.relay.empty()) c.knobs.shards = "2,1";
  cases.push_back(std::move(c));
}

}  // namespace

std::vector<Case> BatchCases(const Scope& scope) {
  std::vector<Case> cases = CasesOf(scope, BatchSchedules(SettingsOf(scope.config, scope.seed)),
                                    {"a batch whose sequences grow past top-k one by one",
                                     "several blocks in one pass, past top-k"});
  AddOtherKnobs(scope, "ragged", cases);
  return cases;
}

std::vector<Case> RollbackCases(const Scope& scope) {
  std::vector<Case> cases = CasesOf(scope, RollbackSchedules(SettingsOf(scope.config, scope.seed)),
                                    {"different counts in several slots"});
  AddOtherKnobs(scope, "in batches", cases);
  return cases;
}

std::vector<Case> DraftCases(const Scope& scope) {
  if (scope.config.has_draft()) {
    std::vector<Case> cases = CasesOf(scope, DraftSchedules(SettingsOf(scope.config, scope.seed)),
                                      {"after a rollback", "after a restore"});
    AddOtherKnobs(scope, "rolled back", cases);
    for (Case& c : cases) c.needs_reference = true;
    return cases;
  }
  // The model has no draft head, so the cases bring toy-draft.
  std::vector<Case> cases;
  if (!scope.first) return cases;
  for (const Schedule& schedule :
       DraftSchedules(SettingsOf(OutlineOfShape(PresetShape("toy")), scope.seed))) {
    Case c;
    c.label = {"", schedule.name + ", on toy with a draft head", schedule.row, 0};
    c.stream.seed = scope.seed;
    c.knobs = scope.knobs;
    c.shape = DumpJson(DraftHeadOfToy());
    CaseBuilder builder(std::move(c), kMaxContext);
    schedule.write(builder);
    builder.AddTo(cases);
  }
  AddOtherKnobs(scope, "rolled back", cases);
  return cases;
}

}  // namespace lockstep
