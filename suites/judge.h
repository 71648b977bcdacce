// What the right answers along a line are.
#ifndef LOCKSTEP_SUITES_JUDGE_H_
#define LOCKSTEP_SUITES_JUDGE_H_

#include <optional>
#include <span>
#include <vector>

#include "suites/case.h"
#include "suites/subject.h"

namespace lockstep {

// Offsets count tokens from the line's start.
class Judge {
 public:
  virtual ~Judge() = default;

  virtual Against against() const = 0;
  // A row for each token that it knows.
  virtual std::span<const float> logits() const = 0;
  // Always there at offset 0.
  virtual std::optional<State> StateAt(int64_t offset) const = 0;
};

// Runs the reference along the line once, for all cases that use it.
class ReferenceJudge final : public Judge {
 public:
  ReferenceJudge(const Model& model, const Line& line);

  int64_t known() const { return reference_->position() - line_.start; }
  // Runs on until it knows `length` tokens, or `go_on` says no.
  void Learn(int64_t length, const std::function<bool()>& go_on);

  Against against() const override { return Against::kReference; }
  std::span<const float> logits() const override { return logits_; }
  std::optional<State> StateAt(int64_t offset) const override {
    return reference_->StateAt(line_.start + offset);
  }

 private:
  const Config& config_;
  Line line_;
  std::unique_ptr<Reference> reference_;
  std::vector<float> logits_;
};

// The subject's own answers to `length` tokens in one feed. It knows no state in between.
class ColdRunJudge final : public Judge {
 public:
  ColdRunJudge(const Config& config, const Line& line, int64_t length, Subject& subject);

  Against against() const override { return Against::kColdRun; }
  std::span<const float> logits() const override { return logits_; }
  std::optional<State> StateAt(int64_t offset) const override;

 private:
  int64_t length_;
  State first_;
  std::optional<State> last_;
  std::vector<float> logits_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_JUDGE_H_
