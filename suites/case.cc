#include "suites/case.h"

#include <algorithm>

#include "model/error.h"
#include "model/random.h"
#include "model/units.h"

namespace lockstep {
namespace {

int64_t TokensOfStep(const Step& step, const Line& line) {
  return step.kind == Step::Kind::kBegin && line.start > 0 ? 0 : step.count;
}

}  // namespace

std::vector<int32_t> Line::Tokens(const Config& config, int64_t count) const {
  Random random(seed, fmt::format("line from {}", fed ? 0 : start));
  random.Skip(fed ? start : 0);
  return random.Tokens(count, config.vocab);
}

int64_t Case::Length() const {
  int64_t length = 0;
  Walker walker;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kStray && step.kept > 0) {
      length = std::max(length, walker.offset() + step.kept);
    }
    walker.Take(step);
    if (walker.on_line()) length = std::max(length, walker.offset());
  }
  return length;
}

int64_t Case::End() const {
  int64_t end = line.start + Length();
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kPrompt) end = std::max(end, step.count);
  }
  return end;
}

bool Case::IsValid(const Config& config) const {
  Walker walker;
  for (const Step& step : steps) {
    if (!walker.CanTake(step) || (step.kind == Step::Kind::kPrompt && line.start > 0)) return false;
    walker.Take(step);
    if (line.start + walker.offset() > config.max_context) return false;
  }
  return true;
}

int64_t Case::Feeds() const {
  return std::ranges::count_if(steps,
                               [&](const Step& step) { return TokensOfStep(step, line) > 0; });
}

int64_t Case::TokensFed() const {
  int64_t tokens = 0;
  for (const Step& step : steps) tokens += TokensOfStep(step, line);
  return tokens;
}

std::string StepText(const Step& step, const Line& line) {
  const std::string count = WithCommas(step.count);
  const std::string logits = std::array{"no", "the last", "all"}[static_cast<size_t>(step.logits)];
  switch (step.kind) {
    case Step::Kind::kBegin:
      if (line.start == 0) return step.count == 0 ? "a reset" : "a reset and a feed of " + count;
      return fmt::format("a {} state at {}", line.fed ? "fed" : "planted",
                         WithCommas(line.start + step.count));
    case Step::Kind::kBeginOther:
      return line.start == 0 ? "a reset" : "another planted state";
    case Step::Kind::kFeed:
      return fmt::format("a feed of {} with {} logits", count, logits);
    case Step::Kind::kStray:
      return fmt::format("a feed of {} with other tokens after the first {}", count,
                         WithCommas(step.kept));
    case Step::Kind::kSave:
      return "a save";
    case Step::Kind::kRestore:
      return "a restore";
    case Step::Kind::kRestoreDamaged:
      return "a restore of a damaged snapshot";
    case Step::Kind::kRestoreForeign:
      return "a restore of another checkpoint's snapshot";
    case Step::Kind::kReopen:
      return "a restart";
    case Step::Kind::kSwitch:
      return "a switch of sequences";
    case Step::Kind::kPrompt:
      break;
  }
  return "a prompt of " + count +
         (step.kept == step.count ? "" : " that branches at " + WithCommas(step.kept));
}

bool Walker::CanTake(const Step& step) const {
  if (step.kept < 0 || step.kept > step.count) return false;
  switch (step.kind) {
    case Step::Kind::kFeed:
      return step.count > 0 && here_.on_line;
    case Step::Kind::kStray:
      return step.count > 0 && here_.begun && (here_.on_line || step.kept == 0);
    case Step::Kind::kPrompt:
      return step.count > 0;
    case Step::Kind::kSave:
      return here_.begun;
    case Step::Kind::kRestore:
    case Step::Kind::kRestoreDamaged:
      return saved_.begun;
    default:
      return true;
  }
}

void Walker::Take(const Step& step) {
  LOCKSTEP_ASSERT(CanTake(step));
  switch (step.kind) {
    case Step::Kind::kBegin:
    case Step::Kind::kBeginOther:
    case Step::Kind::kPrompt:
      here_ = {step.count, step.kind == Step::Kind::kBegin, true};
      break;
    case Step::Kind::kFeed:
    case Step::Kind::kStray:
      here_ = {here_.offset + step.count, step.kind == Step::Kind::kFeed, true};
      break;
    case Step::Kind::kSave:
      saved_ = here_;
      break;
    case Step::Kind::kRestore:
      here_ = saved_;
      break;
    case Step::Kind::kReopen:
      here_ = other_ = {};
      break;
    case Step::Kind::kSwitch:
      std::swap(here_, other_);
      break;
    case Step::Kind::kRestoreDamaged:
    case Step::Kind::kRestoreForeign:
      break;
  }
}

}  // namespace lockstep
