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
    : config_(config), stream_(c.stream), text_(std::move(text)), strays_(stream_.seed, "strays") {
  std::map<int64_t, int64_t> lengths = c.Lengths();
  for (const Step& step : c.steps) lengths.try_emplace(step.text);
  for (const auto& [number, length] : lengths) {
    const TokenStream stream = stream_.OfText(number);
    own_[number] = text_ ? text_(stream.seed) : stream.Tokens(config, length);
  }
  StepCursor cursor;
  for (const Step& step : c.steps) {
    cursor.Take(step);
    const int64_t end =
        std::max(cursor.At(step).offset + step.reject, step.SendsPrompt() ? step.count : 0);
    if (text_ && end > std::ssize(own(0)))
      Refuse("the steps go past the {} tokens of '{}'", own(0).size(), Excerpt(c.probe));
  }
}

int32_t CaseTokens::Lead(const StepCursor::Spot& spot) const {
  const std::vector<int32_t>& text = own(spot.text);
  if (text_) return text[spot.offset % std::ssize(text)];
  return Random(stream_.seed, fmt::format("lead {}", spot.offset)).Tokens(1, config_.vocab)[0];
}

std::vector<int32_t> CaseTokens::Block(const StepCursor::Spot& spot, int64_t count, int64_t kept) {
  const std::vector<int32_t>& text = own(spot.text);
  const int64_t offset = spot.offset;
  const std::vector<int32_t> other =
      text_ && kept < count ? text_(stream_.OfText(spot.text).seed + 1) : std::vector<int32_t>();
  std::vector<int32_t> block(count);
  for (int64_t i = 0; i < count; ++i) {
    block[i] = offset + i < std::ssize(text) ? text[offset + i] : 0;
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
  const uint64_t seed = stream_.seed;
  std::vector<int32_t> tokens = text_ ? own(0) : TokenStream{0, seed}.Tokens(config_, step.count);
  if (step.kept == step.count) return tokens;
  std::vector<int32_t> branch =
      text_ ? text_(seed + 1 + step.branch)
            : Random(seed, fmt::format("branch {}", step.branch)).Tokens(step.count, config_.vocab);
  // Its first token then differs from the trunk's, and from those of the other branches.
  if (!text_)
    branch[step.kept] = static_cast<int32_t>((tokens[step.kept] + 1 + step.branch) % config_.vocab);
  std::copy(branch.begin() + step.kept, branch.end(), tokens.begin() + step.kept);
  return tokens;
}

}  // namespace lockstep
