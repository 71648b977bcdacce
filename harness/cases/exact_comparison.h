// Comparisons that demand the same bits, in logits and in states.
#ifndef LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_
#define LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "harness/cases/comparison.h"

namespace lockstep {

// The state at the start of a token stream. If it comes from the long prefill, the subject has
// also saved it as a snapshot.
struct StartState {
  State state;
  Path snapshot;
};

inline StartState PlantedStart(const Config& config, const TokenStream& stream) {
  return {PlantedState(config, stream.start, stream.seed), {}};
}

// It always knows the state at offset 0.
class ExactComparison : public Comparison {
 public:
  ExactComparison(const Model& model, const TokenStream& stream, Path snapshot)
      : model_(model), stream_(stream), snapshot_(std::move(snapshot)) {}

  Comparison& OfText(int64_t text) override { return text == 0 ? *this : *others_.at(text); }
  std::optional<Finding> Compare(const ReturnedLogits& got) override;
  Path snapshot() const override { return snapshot_; }
  // A row for each token that it knows.
  std::span<const float> logits() const { return logits_; }

 protected:
  Model model_;
  TokenStream stream_;
  std::vector<float> logits_;
  std::map<int64_t, std::unique_ptr<ExactComparison>> others_;  // By text.

 private:
  Path snapshot_;
};

// Runs the reference over a token stream once, for all cases that use it.
class ReferenceComparison final : public ExactComparison {
 public:
  ReferenceComparison(const Model& model, const TokenStream& stream, StartState start);

  int64_t known() const { return reference_->position() - stream_.start; }
  // Runs on until it knows `length` tokens, or `go_on` says no. Returns whether it knows them.
  bool Compute(int64_t length, const std::function<bool()>& go_on);
  // Likewise for all texts of the case.
  bool Compute(const Case& c, const std::function<bool()>& go_on);

  std::optional<Finding> CompareDraft(const ReturnedDraft& got) override;
  Against against() const override { return Against::kReference; }
  std::optional<State> StateAt(int64_t offset) const override {
    return reference_->StateAt(stream_.start + offset);
  }

 private:
  std::unique_ptr<Reference> reference_;
};

// The subject's own results for `length` tokens in one prefill. It knows no state in between.
class ColdRunComparison final : public ExactComparison {
 public:
  ColdRunComparison(const Model& model, const TokenStream& stream, StartState start, int64_t length,
                    Subject& subject);
  // For all texts of the case.
  ColdRunComparison(const Model& model, const Case& c, StartState start, Subject& subject);

  Against against() const override { return Against::kColdRun; }
  std::optional<State> StateAt(int64_t offset) const override;

 private:
  int64_t length_;
  State first_;
  std::optional<State> last_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_
