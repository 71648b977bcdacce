// Writes the steps of a case, and follows where they leave the subject.
#ifndef LOCKSTEP_HARNESS_CASES_CASE_BUILDER_H_
#define LOCKSTEP_HARNESS_CASES_CASE_BUILDER_H_

#include <functional>
#include <optional>
#include <vector>

#include "harness/cases/case.h"

namespace lockstep {

class CaseBuilder {
 public:
  // `draft` has no steps yet. Blocks() goes at most `length` tokens from its start, and Block() and
  // Blocks() ask for `block_logits`.
  CaseBuilder(Case draft, int64_t length, Logits block_logits = Logits::kAll)
      : case_(std::move(draft)),
        first_knobs_(case_.knobs),
        length_(length),
        block_logits_(block_logits) {}

  Knobs& knobs() { return case_.knobs; }
  Case& draft() { return case_; }
  Logits block_logits() const { return block_logits_; }
  int64_t offset() const { return cursor_.At({.kind = {}, .slot = slot_}).offset; }
  int64_t left() const { return length_ - offset(); }

  // Later steps go to this slot, and a begin there starts `text`, or else the text of that number.
  CaseBuilder& In(int64_t slot, std::optional<int64_t> text = std::nullopt);
  // The feeds that `add` adds are one batch.
  CaseBuilder& Batch(const std::function<void()>& add);

  CaseBuilder& Add(Step step);
  CaseBuilder& Do(Step::Kind kind) { return Add({kind}); }
  CaseBuilder& Begin(int64_t offset = 0) { return Add({Step::Kind::kBegin, offset}); }
  // A reset, and a first feed with its last logits.
  CaseBuilder& Prefill(int64_t count) { return Begin().Feed(count, Logits::kLast); }
  // Fills the buffers with another text. Clean buffers would hide stale rows.
  CaseBuilder& Dirty(int64_t count, Logits logits = Logits::kNone);

  // These add nothing for a count of 0 or less. Feed() is never timed.
  CaseBuilder& Feed(int64_t count, Logits logits);
  CaseBuilder& Block(int64_t count) { return Block(count, block_logits_); }
  CaseBuilder& Block(int64_t count, Logits logits);
  CaseBuilder& Stray(int64_t count, int64_t kept = 0);
  // As when a draft is verified: a token and its guesses, of which the wrong ones are taken back.
  CaseBuilder& Verify(int64_t guesses, int64_t accepted);
  // Blocks of this size for `total` tokens. A shorter one at the end is not timed.
  CaseBuilder& Blocks(int64_t size, int64_t total = kMaxContext);
  CaseBuilder& BlocksTo(int64_t end, int64_t size) { return Blocks(size, end - offset()); }
  CaseBuilder& Steps(int64_t count) { return Blocks(1, count); }
  // `count` tokens, of which the first `kept` are the case's own.
  CaseBuilder& Prompt(int64_t count, int64_t kept = kMaxContext, int64_t branch = 0);

  void AddTo(std::vector<Case>& cases) const { cases.push_back(case_); }

 private:
  Case case_;
  Knobs first_knobs_;
  int64_t length_;
  Logits block_logits_;
  StepCursor cursor_;
  int64_t slot_ = 0;
  int64_t text_ = 0;
  int64_t batch_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_CASE_BUILDER_H_
