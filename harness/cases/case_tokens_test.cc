#include "harness/cases/case_tokens.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(CaseTokens, EachBranchOfAPromptHasTokensOfItsOwn) {
  const Config& config = CheckpointOfShape("small")->config();
  for (const TextMaker& text : {TextMaker(), SeededText(config, 40)}) {
    const CaseTokens tokens(config, {}, text);
    std::set<std::vector<int32_t>> starts, ends;
    for (const auto& [kept, branch] : {std::pair(40, 0), {20, 0}, {20, 1}, {20, 2}}) {
      const std::vector<int32_t> prompt =
          tokens.Prompt({Step::Kind::kPrompt, 40, Logits::kLast, kept, false, branch});
      starts.emplace(prompt.begin(), prompt.begin() + 20);
      ends.emplace(prompt.begin() + 20, prompt.begin() + 40);
    }
    EXPECT_EQ(starts.size(), 1);
    EXPECT_EQ(ends.size(), 4);
  }
}

TEST(CaseTokens, StepsPastTheEndOfATextAreRefused) {
  const Config& config = CheckpointOfShape("small")->config();
  Case c;
  c.steps = {{Step::Kind::kBegin, 30}, {Step::Kind::kStray, 11}};
  EXPECT_REFUSED(CaseTokens(config, c, SeededText(config, 40)), "go past the 40 tokens");
}

}  // namespace
}  // namespace lockstep
