#include "suites/outside/shrink.h"

#include <algorithm>

#include "harness/diagnosis/diagnose.h"
#include "harness/diagnosis/shrink.h"
#include "suites/outside/cases.h"

namespace lockstep {
namespace {

// In tokens times layers. A NumPy engine takes about 10 s for it.
constexpr int64_t kShrinkWork = 100'000;
constexpr int64_t kTokensPerRequest = 12;
// For trials that each start the engine, which may take minutes.
constexpr double kRestartingSeconds = 20;

int64_t CountSteps(const Case& c, Step::Kind kind) {
  return std::ranges::count(c.steps, kind, &Step::kind);
}

// With other tokens too, which Case::End() leaves out.
int64_t FarthestOffset(const Case& c) {
  int64_t farthest = 0;
  StepCursor cursor;
  for (const Step& step : c.steps) {
    cursor.Take(step);
    farthest = std::max(farthest, cursor.At(step).offset + step.reject);
  }
  return farthest;
}

// Goes straight to the last save, and from there to the last restore. A case of many saves is too
// long to find that by trial.
Case OnlyLastRestore(const Case& c) {
  const auto last = [&](Step::Kind kind) {
    return std::ranges::find(c.steps.rbegin(), c.steps.rend(), kind, &Step::kind).base() - 1;
  };
  StepCursor cursor;
  for (const Step& step : std::span(c.steps.begin(), last(Step::Kind::kSave))) cursor.Take(step);
  Case direct = c;
  direct.steps = {{Step::Kind::kBegin, cursor.offset()}, {Step::Kind::kSave}};
  direct.steps.insert(direct.steps.end(), last(Step::Kind::kRestore), c.steps.end());
  return direct;
}

int64_t OtherTokens(const Case& c) {
  int64_t count = 0;
  for (const Step& step : c.steps)
    count += step.kind == Step::Kind::kStray && step.reject == 0 ? step.count : 0;
  return count;
}

struct Shrunk {
  Case c;
  std::optional<CaseResult> failure{};  // Empty if no other case failed.
};

// Shrinks by trials with `run`, while `go_on` allows them.
Shrunk ShrinkBy(const RunOutside& run, const std::function<bool()>& go_on, const Case& c,
                const Config& config, const std::set<std::string>& can, const Location& location) {
  const auto work_of = [&](const Case& other) {
    return (other.TokensFed() + kTokensPerRequest * other.Feeds()) * config.layer_count();
  };
  const bool one_slot = c.Limits().slots == 1;
  int64_t work = 0;
  Shrunk small{c};
  const auto fails = [&](const Case& other) {
    // The buffers are dirty by now. A new process would need the other text, so that stays.
    if (other.stream.start > 0 || other.End() > c.End() ||
        FarthestOffset(other) > FarthestOffset(c) ||
        (one_slot && OtherTokens(other) != OtherTokens(c)) ||
        !MissingCapability(other, can).empty() || (work += work_of(other)) > kShrinkWork ||
        !go_on())
      return false;
    CaseResult result = run(other);
    if (result.failure == FailureKind::kMismatch) {
      if (result.location.tensor != location.tensor) return false;
      small.failure = std::move(result);
      return true;
    }
    if (result.status == Status::kFail) work = kShrinkWork;  // It has broken, and may again.
    return false;
  };
  if (one_slot && CountSteps(c, Step::Kind::kRestore) > 1 && fails(OnlyLastRestore(c)))
    small.c = OnlyLastRestore(c);
  if (work_of(small.c) < kShrinkWork / 3) small.c = Shrink(small.c, config, fails);
  return small;
}

}  // namespace

Case ShrinkOutside(const Case& c, const Config& config, const std::set<std::string>& can,
                   const RunOutside& run, const RunOutside& run_in_new_process,
                   CaseResult& failure) {
  // What a prefix cache holds, and a restart, cannot be tried again in the same process.
  if (failure.failure != FailureKind::kMismatch || CountSteps(c, Step::Kind::kReopen) > 0 ||
      std::ranges::any_of(c.steps, &Step::SendsPrompt))
    return c;
  const auto always = [] { return true; };
  Shrunk small = ShrinkBy(run, always, c, config, can, failure.location);
  // The process has kept what the dropped steps left, such as a captured graph. A replay has not.
  if (small.failure && run_in_new_process(small.c).status == Status::kPass) {
    const Stopwatch stopwatch;
    if (run_in_new_process(c).status == Status::kPass) {
      failure.detail += "; a new process passes this case, so it may need those before it";
      return c;
    }
    const auto in_time = [&] { return stopwatch.seconds() < kRestartingSeconds; };
    small = ShrinkBy(run_in_new_process, in_time, c, config, can, failure.location);
  }
  failure.smallest_detail = small.failure ? small.failure->detail : failure.detail;
  // Only the smallest case shows which of a batch's or a rollback's circumstances matter.
  if (const std::string mechanism = small.failure ? small.failure->mechanism : "";
      c.Limits() != SlotLimits() && !mechanism.empty() &&
      failure.detail.starts_with(failure.mechanism)) {
    failure.detail.replace(0, failure.mechanism.size(), mechanism);
    failure.mechanism = mechanism;
  }
  failure.smallest = CaseText(small.c);
  failure.smallest_feeds = small.c.Feeds();
  return small.c;
}

}  // namespace lockstep
