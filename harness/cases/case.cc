#include "harness/cases/case.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/units.h"
#include "model/random.h"

namespace lockstep {
namespace {

int64_t TokensOfStep(const Step& step, const TokenStream& stream) {
  return step.kind == Step::Kind::kBegin && stream.start > 0 ? 0 : step.count;
}

}  // namespace

std::vector<int32_t> TokenStream::Tokens(const Config& config, int64_t count) const {
  Random random(seed, fmt::format("line from {}", fed ? 0 : start));
  random.Skip(fed ? start : 0);
  return random.Tokens(count, config.vocab);
}

int64_t Case::Length() const {
  int64_t length = 0;
  StepCursor cursor;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kStray && step.kept > 0) {
      length = std::max(length, cursor.offset() + step.kept);
    }
    cursor.Take(step);
    if (cursor.on_stream()) length = std::max(length, cursor.offset());
  }
  return length;
}

int64_t Case::End() const {
  int64_t end = stream.start + Length();
  for (const Step& step : steps) {
    if (step.SendsPrompt()) end = std::max(end, step.count);
  }
  return end;
}

bool Case::IsValid(const Config& config) const {
  StepCursor cursor;
  for (const Step& step : steps) {
    if (!cursor.CanTake(step) || (step.SendsPrompt() && stream.start > 0)) return false;
    cursor.Take(step);
    if (stream.start + cursor.offset() > config.max_context) return false;
  }
  return true;
}

std::set<int64_t> Case::BlockSizes() const {
  std::set<int64_t> sizes;
  if (const std::optional<int64_t> named = ReadCount(label.block)) sizes.insert(*named);
  StepCursor cursor;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kFeed && stream.start + cursor.offset() > 0)
      sizes.insert(step.count);
    cursor.Take(step);
  }
  return sizes;
}

int64_t Case::Feeds() const {
  return std::ranges::count_if(steps,
                               [&](const Step& step) { return TokensOfStep(step, stream) > 0; });
}

int64_t Case::TokensFed() const {
  int64_t tokens = 0;
  for (const Step& step : steps) tokens += TokensOfStep(step, stream);
  return tokens;
}

std::string StepText(const Step& step, const TokenStream& stream) {
  const std::string count = WithCommas(step.count);
  const std::string logits = std::array{"no", "the last", "all"}[static_cast<size_t>(step.logits)];
  switch (step.kind) {
    case Step::Kind::kBegin:
      if (stream.start == 0) return step.count == 0 ? "a reset" : "a reset and a feed of " + count;
      return fmt::format("a {} state at {}", stream.fed ? "fed" : "planted",
                         WithCommas(stream.start + step.count));
    case Step::Kind::kBeginOther:
      return stream.start == 0 ? "a reset" : "another planted state";
    case Step::Kind::kFeed:
      return fmt::format("a feed of {} with {} logits", count, logits);
    case Step::Kind::kStray:
      if (step.kept == 0) return fmt::format("a feed of {} other tokens", count);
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
    case Step::Kind::kGenerate:
      return fmt::format("a reply of {} tokens to a prompt of {}",
                         WithCommas(step.count - step.kept), WithCommas(step.kept));
    case Step::Kind::kPrompt:
      break;
  }
  return "a prompt of " + count +
         (step.kept == step.count ? "" : " that branches at " + WithCommas(step.kept));
}

std::string StepCircumstances(const Case& c, size_t index, int64_t position) {
  const Step& step = c.steps[index];
  if (step.kind != Step::Kind::kFeed && step.kind != Step::Kind::kStray)
    return "at " + StepText(step, c.stream);
  std::string text = position == 0 ? fmt::format("in a prefill of {}", WithCommas(step.count))
                     : step.count == 1
                         ? fmt::format("in a single step at {}", WithCommas(position))
                         : fmt::format("in a block of {} that starts at the {} position {}",
                                       WithCommas(step.count), position % 2 == 0 ? "even" : "odd",
                                       WithCommas(position));
  if (step.count > 1 && step.logits == Logits::kLast) text += ", with only its last logits";
  if (step.kind == Step::Kind::kStray)
    text += fmt::format(", with other tokens from {} on", WithCommas(position + step.kept));
  while (index > 0 && c.steps[index].kind == Step::Kind::kFeed) --index;
  return text + (c.steps[index].kind == Step::Kind::kRestore ? ", after a restore" : "");
}

std::string StepTrigger(const Case& c, size_t index, int64_t position) {
  constexpr int64_t kLeastCapacity = 1024;
  const Step& step = c.steps[index];
  if (step.kind == Step::Kind::kPrompt) return "through the prefix cache, ";
  if (step.kind != Step::Kind::kFeed || index == 0) return "";
  const Step& before = c.steps[index - 1];
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(position));
  if (step.count == 1 && before.kind == Step::Kind::kFeed && before.count > 1 &&
      power >= kLeastCapacity && position - before.count <= power)
    return fmt::format("in the first decode step after the cache has grown past {} tokens, ",
                       WithCommas(power));
  int64_t fed = 0;
  while (index > 0 && c.steps[--index].kind == Step::Kind::kFeed) fed += c.steps[index].count;
  return c.steps[index].kind == Step::Kind::kRestore && fed < 8 ? "after a restore, " : "";
}

bool StepCursor::CanTake(const Step& step) const {
  if (step.kept < 0 || step.kept > step.count) return false;
  switch (step.kind) {
    case Step::Kind::kFeed:
      return step.count > 0 && here_.on_stream;
    case Step::Kind::kStray:
      return step.count > 0 && here_.begun && (here_.on_stream || step.kept == 0);
    case Step::Kind::kPrompt:
      return step.count > 0;
    case Step::Kind::kGenerate:
      return step.kept > 0 && step.count > step.kept;
    case Step::Kind::kSave:
      return here_.begun;
    case Step::Kind::kRestore:
    case Step::Kind::kRestoreDamaged:
      return saved_.begun;
    default:
      return true;
  }
}

void StepCursor::Take(const Step& step) {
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
    case Step::Kind::kGenerate:
      break;
  }
}

}  // namespace lockstep
