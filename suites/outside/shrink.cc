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

}  // namespace

Case ShrinkOutside(const Case& c, const Config& config, const std::set<std::string>& can,
                   const std::function<CaseResult(const Case&)>& run, CaseResult& failure) {
  const auto work_of = [&](const Case& other) {
    return (other.TokensFed() + kTokensPerRequest * other.Feeds()) * config.layer_count();
  };
  // What a prefix cache holds, and a restart, cannot be tried again in the same process.
  if (failure.failure != FailureKind::kMismatch || CountSteps(c, Step::Kind::kReopen) > 0 ||
      std::ranges::any_of(c.steps, &Step::SendsPrompt))
    return c;
  const auto other_tokens = [](const Case& of) {
    int64_t count = 0;
    for (const Step& step : of.steps)
      count += step.kind == Step::Kind::kStray && step.reject == 0 ? step.count : 0;
    return count;
  };
  const bool one_slot = c.Limits().slots == 1;
  int64_t work = 0;
  std::string detail = failure.detail;
  std::string mechanism;
  const auto fails = [&](const Case& other) {
    // The buffers are dirty by now. A new process would need the other text, so that stays.
    if (other.stream.start > 0 || other.End() > c.End() ||
        FarthestOffset(other) > FarthestOffset(c) ||
        (one_slot && other_tokens(other) != other_tokens(c)) ||
        !MissingCapability(other, can).empty() || (work += work_of(other)) > kShrinkWork)
      return false;
    const CaseResult result = run(other);
    if (result.failure == FailureKind::kMismatch) {
      if (result.location.tensor != failure.location.tensor) return false;
      detail = result.detail;
      mechanism = result.mechanism;
      return true;
    }
    if (result.status == Status::kFail) work = kShrinkWork;  // It has broken, and may again.
    return false;
  };
  Case small = one_slot && CountSteps(c, Step::Kind::kRestore) > 1 && fails(OnlyLastRestore(c))
                   ? OnlyLastRestore(c)
                   : c;
  if (work_of(small) < kShrinkWork / 3) small = Shrink(small, config, fails);
  // Only the smallest case shows which of a batch's or a rollback's circumstances matter.
  if (c.Limits() != SlotLimits() && !mechanism.empty() &&
      failure.detail.starts_with(failure.mechanism)) {
    failure.detail.replace(0, failure.mechanism.size(), mechanism);
    failure.mechanism = mechanism;
  }
  failure.smallest = CaseText(small);
  failure.smallest_feeds = small.Feeds();
  failure.smallest_detail = detail;
  return small;
}

}  // namespace lockstep
