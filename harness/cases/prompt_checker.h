// The prompts of one case, and what a correct prefix cache does with them.
#ifndef LOCKSTEP_HARNESS_CASES_PROMPT_CHECKER_H_
#define LOCKSTEP_HARNESS_CASES_PROMPT_CHECKER_H_

#include <optional>
#include <vector>

#include "harness/cases/case.h"
#include "harness/cases/mismatch.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Works out from the knobs alone what each prompt reuses. It shares no code with the cache.
class ReuseForecast {
 public:
  explicit ReuseForecast(Knobs knobs) : knobs_(std::move(knobs)) {}

  // How many of its tokens are reused. It then counts as stored.
  int64_t Take(const std::vector<int32_t>& prompt);

 private:
  struct Stored {
    std::vector<int32_t> tokens;
    std::vector<int64_t> anchors;
  };

  Knobs knobs_;
  std::vector<Stored> stored_;
};

class PromptChecker {
 public:
  // `control` is another subject, which is given the same prompts without a cache. Without a
  // `forecast`, any number of tokens may be reused.
  PromptChecker(const Config& config, std::optional<ReuseForecast> forecast,
                std::unique_ptr<Subject> control)
      : config_(config), forecast_(std::move(forecast)), control_(std::move(control)) {}

  // `result` is what `subject` has just made of the prompt. Compares its state, its logits and its
  // counts of tokens.
  std::optional<Mismatch> Compare(const std::vector<int32_t>& prompt, const PromptResult& result,
                                  Subject& subject);

 private:
  std::vector<float> ColdRun(const std::vector<int32_t>& prompt);

  const Config& config_;
  std::optional<ReuseForecast> forecast_;
  std::unique_ptr<Subject> control_;
  std::vector<int32_t> control_holds_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_PROMPT_CHECKER_H_
