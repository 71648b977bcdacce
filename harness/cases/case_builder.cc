#include "harness/cases/case_builder.h"

#include <algorithm>

namespace lockstep {

CaseBuilder& CaseBuilder::In(int64_t slot, std::optional<int64_t> text) {
  slot_ = slot;
  text_ = text.value_or(slot);
  return *this;
}

CaseBuilder& CaseBuilder::Batch(const std::function<void()>& add) {
  batch_ = std::ssize(case_.steps) + 1;
  add();
  batch_ = 0;
  return *this;
}

CaseBuilder& CaseBuilder::Verify(int64_t guesses, int64_t accepted) {
  if (accepted == guesses) return Block(guesses + 1, Logits::kAll);
  return Add({.kind = Step::Kind::kStray,
              .count = guesses + 1,
              .logits = Logits::kAll,
              .kept = accepted + 1,
              .timed = case_.knobs == first_knobs_,
              .reject = guesses - accepted});
}

CaseBuilder& CaseBuilder::Add(Step step) {
  using enum Step::Kind;
  step.slot = slot_;
  step.batch = batch_;
  if (step.kind == kBegin || step.kind == kBeginOther || step.kind == kGenerate) step.text = text_;
  case_.steps.push_back(step);
  cursor_.Take(step);
  return *this;
}

CaseBuilder& CaseBuilder::Dirty(int64_t count, Logits logits) {
  return Do(Step::Kind::kBeginOther).Add({Step::Kind::kStray, count, logits});
}

CaseBuilder& CaseBuilder::Feed(int64_t count, Logits logits) {
  return count <= 0 ? *this : Add({Step::Kind::kFeed, count, logits});
}

CaseBuilder& CaseBuilder::Block(int64_t count, Logits logits) {
  // A speed counts only under the user's own knobs.
  const bool timed = case_.knobs == first_knobs_;
  return count <= 0 ? *this : Add({Step::Kind::kFeed, count, logits, 0, timed});
}

CaseBuilder& CaseBuilder::Stray(int64_t count, int64_t kept) {
  return count <= 0 ? *this
                    : Add({Step::Kind::kStray, count, kept > 0 ? Logits::kAll : Logits::kNone, kept,
                           kept > 0});
}

CaseBuilder& CaseBuilder::Blocks(int64_t size, int64_t total) {
  for (total = std::min(total, left()); total >= size; total -= size) Block(size);
  return Feed(total, block_logits_);
}

CaseBuilder& CaseBuilder::Prompt(int64_t count, int64_t kept, int64_t branch) {
  return Add({Step::Kind::kPrompt, count, Logits::kLast, std::min(kept, count), true, branch});
}

}  // namespace lockstep
