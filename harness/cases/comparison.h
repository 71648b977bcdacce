// Decides whether what a subject returned is right.
#ifndef LOCKSTEP_HARNESS_CASES_COMPARISON_H_
#define LOCKSTEP_HARNESS_CASES_COMPARISON_H_

#include <memory>
#include <optional>
#include <span>

#include "harness/cases/case_tokens.h"
#include "harness/cases/mismatch.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Positions here are offsets from the case's start.
struct ReturnedLogits {
  const std::vector<int32_t>& tokens;  // Those that were fed so far, and perhaps more.
  int64_t block_start;
  int64_t first;  // The position of the first row.
  std::span<const float> rows;
  bool decoded = false;  // Each row comes from a decode step of its own, and not from one block.
  std::span<const int32_t> ids{};  // Unless it is empty, only these logits of a row were returned.
  int64_t text = 0;
  std::span<const int32_t> rejected{};  // The tokens that were taken back just before the block.
};

struct ReturnedDraft {
  const std::vector<int32_t>& tokens;
  int64_t fed;  // Of those.
  int32_t lead;
  const Draft& draft;  // It has the right shape.
};

// What is wrong, or why that could not be decided.
struct Finding {
  Mismatch mismatch{};    // Its tensor is empty if there is no one place.
  std::string meaning{};  // In words, unless the mismatch says it all.
  Status status = Status::kFail;
  bool names_mechanism = false;  // The meaning is a diagnosis, and no mere consequence of another.
};

// One comparison may serve many cases, one after the other.
class Comparison {
 public:
  virtual ~Comparison() = default;

  virtual Against against() const = 0;
  // Null unless it needs tokens of its own design.
  virtual TextMaker text() const { return nullptr; }

  // What compares that text of a case. The calls below are for a single text, unless that is this.
  virtual Comparison& OfText(int64_t /*text*/) { return *this; }

  // The logits that it reads at the positions from `begin` to before `end`. Empty for all.
  virtual std::vector<int32_t> IdsRead(const std::vector<int32_t>& /*tokens*/, int64_t /*begin*/,
                                       int64_t /*end*/) const {
    return {};
  }

  // These three go through one case. End() may add to the result, such as how near it came to
  // failing.
  virtual void Begin() {}
  virtual std::optional<Finding> Compare(const ReturnedLogits& got) = 0;
  virtual std::optional<Finding> End(CaseResult& /*result*/) { return std::nullopt; }
  virtual std::optional<Finding> CompareDraft(const ReturnedDraft& /*got*/) {
    Finding finding;
    finding.meaning = "there is nothing to compare a draft with here";
    finding.status = Status::kUndecided;
    return finding;
  }

  // The right state at that offset, if it knows it bit for bit.
  virtual std::optional<State> StateAt(int64_t /*offset*/) const { return std::nullopt; }
  // The subject's own snapshot of the start, if the case continues the long prefill.
  virtual Path snapshot() const { return {}; }
};

// With the subject itself: a position that a case comes to again must have the same bits.
std::unique_ptr<Comparison> RepeatComparison(const Model& model, int64_t length);

// With lockstep's engine, within the difference that leaving out all rounding makes.
std::unique_ptr<Comparison> NoiseComparison(const Model& model, const Knobs& knobs, int64_t length);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_COMPARISON_H_
