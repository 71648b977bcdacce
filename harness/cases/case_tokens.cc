#include "harness/cases/case_tokens.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

TextMaker SeededText(const Config& config, int64_t length) {
  return [&config, length](uint64_t seed) {
    std::vector<int32_t> text = TokenStream{0, seed}.Tokens(config, length);
    std::ranges::replace(text, config.image_token, 0);
    return text;
  };
}

CaseTokens::CaseTokens(const Config& config, const Case& c, TextMaker text)
    : config_(config),
      seed_(c.stream.seed),
      text_(std::move(text)),
      own_(text_ ? text_(seed_) : c.stream.Tokens(config, c.Length())),
      strays_(seed_, "strays") {
  StepCursor cursor;
  for (const Step& step : c.steps) {
    cursor.Take(step);
    if (text_ && std::max(cursor.offset(), step.SendsPrompt() ? step.count : 0) > std::ssize(own_))
      Refuse("the steps go past the {} tokens of '{}'", own_.size(), Excerpt(c.probe));
  }
}

std::vector<int32_t> CaseTokens::Block(int64_t offset, int64_t count, int64_t kept) {
  const std::vector<int32_t> other =
      text_ && kept < count ? text_(seed_ + 1) : std::vector<int32_t>();
  std::vector<int32_t> block(count);
  for (int64_t i = 0; i < count; ++i) {
    block[i] = offset + i < std::ssize(own_) ? own_[offset + i] : 0;
    if (i < kept) continue;
    block[i] = text_
                   ? other[offset + i]
                   : static_cast<int32_t>(
                         (block[i] + strays_.Between(1, std::max<int64_t>(config_.vocab - 1, 1))) %
                         config_.vocab);
  }
  return block;
}

std::vector<int32_t> CaseTokens::Prompt(const Step& step) const {
  std::vector<int32_t> tokens = text_ ? own_ : TokenStream{0, seed_}.Tokens(config_, step.count);
  if (step.kept == step.count) return tokens;
  std::vector<int32_t> branch =
      text_
          ? text_(seed_ + 1 + step.branch)
          : Random(seed_, fmt::format("branch {}", step.branch)).Tokens(step.count, config_.vocab);
  // Its first token then differs from the trunk's, and from those of the other branches.
  if (!text_)
    branch[step.kept] = static_cast<int32_t>((tokens[step.kept] + 1 + step.branch) % config_.vocab);
  std::copy(branch.begin() + step.kept, branch.end(), tokens.begin() + step.kept);
  return tokens;
}

}  // namespace lockstep
