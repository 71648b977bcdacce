#include "harness/cases/step_text.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

std::string ActionText(const Step& step, const TokenStream& stream) {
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
    case Step::Kind::kDraft:
      return "a draft";
    case Step::Kind::kPrompt:
      break;
  }
  return "a prompt of " + count +
         (step.kept == step.count ? "" : " that branches at " + WithCommas(step.kept));
}

// Of the step at `index` within its batch.
int64_t PlaceInBatch(const Case& c, size_t index) {
  return &c.steps[index] - c.BatchAt(index).data();
}

// What a slot has been through since its state was last replaced.
struct SlotHistory {
  bool restored = false;
  bool prompted = false;
  bool batched = false;
  bool drafted = false;
  int64_t fed = 0;
  int64_t last_reject = 0;
  std::optional<size_t> last_feed;
};

SlotHistory HistoryBefore(const Case& c, size_t index) {
  SlotHistory history;
  const int64_t slot = c.steps[index].slot;
  while (index-- > 0) {
    const Step& step = c.steps[index];
    if (step.slot != slot || step.kind == Step::Kind::kSave) continue;
    history.restored = step.kind == Step::Kind::kRestore;
    history.prompted = step.kind == Step::Kind::kPrompt;
    history.drafted |= step.kind == Step::Kind::kDraft;
    if (step.kind == Step::Kind::kDraft) continue;
    if (!step.Feeds()) break;
    history.fed += step.count;
    history.batched |= c.BatchAt(index).size() > 1;
    if (history.last_reject == 0) history.last_reject = step.reject;
    if (!history.last_feed) history.last_feed = index;
  }
  return history;
}

std::string FeedCircumstances(const Step& step, int64_t position) {
  std::string text = position == 0 ? fmt::format("in a prefill of {}", WithCommas(step.count))
                     : step.count == 1
                         ? fmt::format("in a single step at {}", WithCommas(position))
                         : fmt::format("in a block of {} that starts at the {} position {}",
                                       WithCommas(step.count), position % 2 == 0 ? "even" : "odd",
                                       WithCommas(position));
  if (step.count > 1 && step.logits == Logits::kLast) text += ", with only its last logits";
  if (step.reject > 0) return text + fmt::format(", with a rollback of its last {}", step.reject);
  if (step.kind == Step::Kind::kStray)
    text += fmt::format(", with other tokens from {} on", WithCommas(position + step.kept));
  return text;
}

}  // namespace

std::string StepText(const Step& step, const TokenStream& stream) {
  std::string text = ActionText(step, stream.OfText(step.text));
  if (step.reject > 0)
    text = fmt::format("a feed of {} with a rollback of {}", WithCommas(step.count), step.reject);
  return step.slot == 0 ? text : fmt::format("{} in slot {}", text, step.slot);
}

std::string StepCircumstances(const Case& c, size_t index, int64_t position) {
  const Step& step = c.steps[index];
  const bool drafts = step.kind == Step::Kind::kDraft;
  const size_t size = c.BatchAt(index).size();
  if (!step.Feeds() && !drafts)
    return "at " + StepText(step, c.stream) + (size > 1 ? ", beside other requests" : "");
  std::string text = drafts ? fmt::format("in a draft after {} tokens", WithCommas(position))
                            : FeedCircumstances(step, position);
  if (step.slot > 0 || size > 1) text += fmt::format(", in slot {}", step.slot);
  if (size > 1)
    text += fmt::format(", entry {} of a batch of {}", PlaceInBatch(c, index) + 1, size);
  const SlotHistory history = HistoryBefore(c, index);
  if (history.last_reject > 0)
    return text + fmt::format(", after a rollback of {}", history.last_reject);
  if (history.restored) return text + ", after a restore";
  if (history.prompted && drafts) return text + ", after a prompt";
  return text + (history.drafted && drafts ? ", after another draft" : "");
}

std::string StepTrigger(const Case& c, size_t index, int64_t position) {
  constexpr int64_t kLeastCapacity = 1024;
  constexpr int64_t kSoonAfter = 8;
  const Step& step = c.steps[index];
  const bool in_batch = c.BatchAt(index).size() > 1;
  if (step.kind == Step::Kind::kPrompt) return "through the prefix cache, ";
  if (step.kind == Step::Kind::kGenerate) return in_batch ? "with concurrent requests, " : "";
  const bool drafts = step.kind == Step::Kind::kDraft;
  if (step.kind != Step::Kind::kFeed && step.reject == 0 && !drafts) return "";
  const SlotHistory history = HistoryBefore(c, index);
  if (history.last_reject > 0)
    return in_batch ? "in a batch, after a rollback, " : "after a rollback, ";
  if (in_batch && history.batched &&
      PlaceInBatch(c, index) != PlaceInBatch(c, history.last_feed.value()))
    return "in a batch where the sequence has changed its place, ";
  if (in_batch) return "in a batch, ";
  if (history.restored && (drafts || history.fed < kSoonAfter)) return "after a restore, ";
  if (history.batched) return "after a batch, ";
  if (drafts)
    return history.prompted  ? "through the prefix cache, "
           : history.drafted ? "after an earlier draft, "
                             : "";
  if (history.drafted) return "after a draft, ";
  const int64_t before = history.last_feed ? c.steps[*history.last_feed].count : 0;
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(position));
  if (step.count == 1 && before > 1 && power >= kLeastCapacity && position - before <= power)
    return fmt::format("in the first decode step after the cache has grown past {} tokens, ",
                       WithCommas(power));
  return "";
}

}  // namespace lockstep
