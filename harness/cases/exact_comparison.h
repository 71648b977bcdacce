// What the right answers along a line are.
#ifndef LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_
#define LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "harness/cases/case.h"
#include "harness/subject/subject.h"

namespace lockstep {

// The state at a line's start. A fed line's is also in a snapshot, which the subject saved.
struct StartState {
  State state;
  Path snapshot;
};

inline StartState PlantedStart(const Config& config, const TokenStream& stream) {
  return {PlantedState(config, stream.start, stream.seed), {}};
}

// Offsets count tokens from the line's start.
class Judge {
 public:
  explicit Judge(Path snapshot) : snapshot_(std::move(snapshot)) {}
  virtual ~Judge() = default;

  virtual Against against() const = 0;
  // Always there at offset 0.
  virtual std::optional<State> StateAt(int64_t offset) const = 0;

  // A row for each token that it knows.
  std::span<const float> logits() const { return logits_; }
  const Path& snapshot() const { return snapshot_; }

 protected:
  std::vector<float> logits_;

 private:
  Path snapshot_;
};

// Runs the reference along the line once, for all cases that use it.
class ReferenceJudge final : public Judge {
 public:
  ReferenceJudge(const Model& model, const TokenStream& stream, StartState origin);

  int64_t known() const { return reference_->position() - stream_.start; }
  // Runs on until it knows `length` tokens, or `go_on` says no. Returns whether it knows them.
  bool Learn(int64_t length, const std::function<bool()>& go_on);

  Against against() const override { return Against::kReference; }
  std::optional<State> StateAt(int64_t offset) const override {
    return reference_->StateAt(stream_.start + offset);
  }

 private:
  Model model_;
  TokenStream stream_;
  std::unique_ptr<Reference> reference_;
};

// The subject's own answers to `length` tokens in one feed. It knows no state in between.
class ColdRunJudge final : public Judge {
 public:
  ColdRunJudge(const Config& config, const TokenStream& stream, StartState origin, int64_t length,
               Subject& subject);

  Against against() const override { return Against::kColdRun; }
  std::optional<State> StateAt(int64_t offset) const override;

 private:
  int64_t length_;
  State first_;
  std::optional<State> last_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_EXACT_COMPARISON_H_
