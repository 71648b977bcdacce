// The token ids that the steps of a case feed.
#ifndef LOCKSTEP_HARNESS_CASES_CASE_TOKENS_H_
#define LOCKSTEP_HARNESS_CASES_CASE_TOKENS_H_

#include <functional>
#include <vector>

#include "harness/cases/case.h"
#include "model/random.h"

namespace lockstep {

// Makes a text that was designed for a checkpoint. Each seed gives another of the same length.
using TextMaker = std::function<std::vector<int32_t>(uint64_t seed)>;

// `length` seeded tokens without the image token, which engines with a vision tower treat
// differently by design. `config` must outlive the result.
TextMaker SeededText(const Config& config, int64_t length);

class CaseTokens {
 public:
  // With a `text`, the case's seed gives its own tokens, and later seeds give those that differ
  // from them. Without one, they all come from the case's token stream. Throws an InputError if
  // the steps go past the end of the text.
  CaseTokens(const Config& config, const Case& c, TextMaker text);

  // From that text's start on.
  const std::vector<int32_t>& own(int64_t text) const { return own_.at(text); }
  // `count` tokens from there, of which only the first `kept` are the text's own.
  std::vector<int32_t> Block(const StepCursor::Spot& spot, int64_t count, int64_t kept);
  // For a draft from there.
  int32_t Lead(const StepCursor::Spot& spot) const;
  // The text that the prompt is the start of. After the tokens that are kept, each branch has its
  // own, and always the same one at a position.
  std::vector<int32_t> Prompt(const Step& step) const;

 private:
  const Config& config_;
  TokenStream stream_;
  TextMaker text_;
  std::map<int64_t, std::vector<int32_t>> own_;  // By text.
  Random strays_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_CASE_TOKENS_H_
