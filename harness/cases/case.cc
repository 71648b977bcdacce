#include "harness/cases/case.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "model/random.h"

namespace lockstep {
namespace {

int64_t TokensOfStep(const Step& step, const TokenStream& stream) {
  return step.kind == Step::Kind::kBegin && stream.OfText(step.text).start > 0 ? 0 : step.count;
}

}  // namespace

std::vector<int32_t> TokenStream::Tokens(const Config& config, int64_t count) const {
  Random random(seed, fmt::format("line from {}", fed ? 0 : start));
  random.Skip(fed ? start : 0);
  return random.Tokens(count, config.vocab);
}

// The seed after a text's gives the tokens that differ from it. Some probes have only two texts,
// for even and for odd seeds.
TokenStream TokenStream::OfText(int64_t text) const {
  return text == 0 ? *this : TokenStream{0, seed + 3 * text};
}

std::map<int64_t, int64_t> Case::Lengths() const {
  std::map<int64_t, int64_t> lengths = {{0, 0}};
  StepCursor cursor;
  for (const Step& step : steps) {
    const StepCursor::Spot before = cursor.At(step);
    if (step.Feeds() && step.OwnTokens() > 0)
      lengths[before.text] = std::max(lengths[before.text], before.offset + step.OwnTokens());
    cursor.Take(step);
    const StepCursor::Spot after = cursor.At(step);
    if (after.on_stream || step.kind == Step::Kind::kDraft)
      lengths[after.text] = std::max(lengths[after.text], after.offset);
  }
  return lengths;
}

SlotLimits Case::Limits() const {
  SlotLimits limits;
  for (const Step& step : steps)
    limits = limits.Max({step.kind == Step::Kind::kSwitch ? 2 : step.slot + 1, step.reject});
  return limits;
}

std::span<const Step> Case::BatchAt(size_t index) const {
  const int64_t batch = steps[index].batch;
  size_t end = index + 1;
  while (batch > 0 && index > 0 && steps[index - 1].batch == batch) --index;
  while (batch > 0 && end < steps.size() && steps[end].batch == batch) ++end;
  return std::span(steps).subspan(index, end - index);
}

int64_t Case::End() const {
  int64_t end = 0;
  for (const auto& [text, length] : Lengths())
    end = std::max(end, stream.OfText(text).start + length);
  for (const Step& step : steps) {
    if (step.SendsPrompt()) end = std::max(end, step.count);
  }
  return end;
}

bool Case::IsValid(const Config& config) const {
  StepCursor cursor;
  for (const Step& step : steps) {
    const bool drafts = step.kind == Step::Kind::kDraft;
    if (!cursor.CanTake(step) || (step.SendsPrompt() && stream.start > 0) ||
        (drafts && !config.has_draft()))
      return false;
    cursor.Take(step);
    if (cursor.At(step).Position(stream) + (drafts ? 1 : step.reject) > config.max_context)
      return false;
  }
  return true;
}

std::set<int64_t> Case::BlockSizes() const {
  std::set<int64_t> sizes;
  if (const std::optional<int64_t> named = ReadCount(label.block)) sizes.insert(*named);
  StepCursor cursor;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kFeed && cursor.At(step).Position(stream) > 0)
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

bool StepCursor::FitsItsBatch(const Step& step) const {
  if (step.batch == 0) return true;
  if (!step.Feeds() && step.kind != Step::Kind::kGenerate) return false;
  return std::ranges::none_of(batch_, [&](const Step& other) {
    return other.batch == step.batch &&
           (other.Feeds() != step.Feeds() || (step.Feeds() && other.slot == step.slot));
  });
}

bool StepCursor::CanTake(const Step& step) const {
  if (step.kept < 0 || step.kept > step.count || !FitsItsBatch(step)) return false;
  if (step.reject > 0 && !(step.Feeds() && step.logits == Logits::kAll && step.reject < step.count))
    return false;
  const Spot here = At(step);
  switch (step.kind) {
    case Step::Kind::kFeed:
      return step.count > 0 && here.on_stream;
    case Step::Kind::kStray:
      return step.count > 0 && here.begun && (here.on_stream || step.kept == 0);
    case Step::Kind::kPrompt:
      return step.count > 0;
    case Step::Kind::kGenerate:
      return step.kept > 0 && step.count > step.kept;
    case Step::Kind::kDraft:
      return here.offset > 0 && (here.on_stream || here.prompted);
    case Step::Kind::kSave:
      return here.begun;
    case Step::Kind::kRestore:
    case Step::Kind::kRestoreDamaged:
      return saved_.begun;
    default:
      return true;
  }
}

void StepCursor::Take(const Step& step) {
  LOCKSTEP_ASSERT(CanTake(step));
  if (!batch_.empty() && batch_.back().batch != step.batch) batch_.clear();
  if (step.batch > 0) batch_.push_back(step);
  Spot& here = spots_[SlotOf(step)];
  switch (step.kind) {
    case Step::Kind::kBegin:
    case Step::Kind::kBeginOther:
      here = {step.text, step.count, step.kind == Step::Kind::kBegin, false, true};
      break;
    case Step::Kind::kPrompt:
      here = {0, step.count, false, step.kept == step.count, true};
      break;
    case Step::Kind::kFeed:
    case Step::Kind::kStray:
      here.offset += step.count - step.reject;
      here.on_stream = step.kind == Step::Kind::kFeed ||
                       (step.reject > 0 && step.kept >= step.count - step.reject);
      here.prompted = false;
      break;
    case Step::Kind::kSave:
      saved_ = here;
      break;
    case Step::Kind::kRestore:
      here = saved_;
      break;
    case Step::Kind::kReopen:
      spots_.clear();
      switched_ = false;
      break;
    case Step::Kind::kSwitch:
      switched_ = !switched_;
      break;
    case Step::Kind::kRestoreDamaged:
    case Step::Kind::kRestoreForeign:
    case Step::Kind::kGenerate:
    case Step::Kind::kDraft:
      break;
  }
}

}  // namespace lockstep
