// Conversations through the prefix cache. harness/cases/prompt_checker.h says what they are held
// to.
#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

// The A100 port's own cases: a conversation that grows, and then one long replay.
constexpr int64_t kPortCached = 64244;
constexpr int64_t kPortGrown = 65514;
constexpr int64_t kPortReplay = 6883;

constexpr int64_t kLongestConversation = 2400;  // More than two of the store's pages.
constexpr int64_t kShortestConversation = 32;

CaseBuilder NewConversation(const Scope& scope, int64_t length, int64_t block,
                            const std::string& name) {
  CaseBuilder builder = scope.NewCase({0, length}, std::to_string(block),
                                      fmt::format("{}, blocks of {}", name, block));
  const Knobs defaults;
  builder.knobs().replay_block = block;
  builder.knobs().anchor_stride = defaults.anchor_stride;
  builder.knobs().anchors_per_prompt = defaults.anchors_per_prompt;
  builder.knobs().guard_tokens = defaults.guard_tokens;
  // Its tokens are fed, so it cannot stand in a planted context's column.
  if (scope.context.planted) builder.draft().label.context = std::min<int64_t>(length, 1 << 16);
  return builder;
}

// The anchors lie at odd and even positions, and the knobs are in proportion to `length`.
void AddConversations(const Scope& scope, int64_t length, std::vector<Case>& cases) {
  const int64_t guard = length / 32 | 1;
  const int64_t stride = length / 8 | 1;
  const auto begin = [&](int64_t block, const std::string& name) {
    CaseBuilder builder = NewConversation(scope, length, block, name);
    builder.knobs().guard_tokens = guard;
    builder.knobs().anchor_stride = stride;
    return builder;
  };
  for (const int64_t block : scope.blocks) {
    // Single steps get a short turn.
    const int64_t turn = std::min(length / 4, 40 * block);
    begin(block, "growing, with a restart")
        .Prompt(length - 2 * turn - 1)
        .Prompt(length - turn)
        .Do(Step::Kind::kReopen)
        .Prompt(length)
        .AddTo(cases);
  }

  const int64_t block = scope.blocks.back();
  const int64_t half = length / 2;
  begin(block, "repeated and shortened")
      .Prompt(half)
      .Prompt(half)
      .Prompt(half - guard)
      .Prompt(guard)
      .Prompt(guard)
      .AddTo(cases);

  // One token after an anchor, every row of that anchor still shows in the state.
  CaseBuilder anchors = begin(block, "one token after each anchor of a cold prefill");
  anchors.Prompt(length);
  for (int64_t i = 0; i < anchors.knobs().anchors_per_prompt; ++i) {
    const int64_t anchor = length - guard - i * stride;
    anchors.Prompt(anchor + 1, anchor, i);
  }
  anchors.AddTo(cases);

  // The second finds no anchor so early, and leaves one where it parts. The third uses that.
  const int64_t system = length / 6;
  begin(block, "branches from a shared system prompt")
      .Prompt(length * 3 / 4, system, 0)
      .Prompt(half, system, 1)
      .Do(Step::Kind::kReopen)
      .Prompt(system + guard, system, 2)
      .Prompt(half + 1, system, 1)
      .Prompt(length / 3, 0, 3)
      .AddTo(cases);
}

void AddPortCase(const Scope& scope, int64_t block, std::vector<Case>& cases) {
  const int64_t length = kPortGrown - Knobs().guard_tokens + kPortReplay;
  if (length > scope.config.max_context) return;
  NewConversation(
      scope, length, block,
      fmt::format("{} cached, then {}, then a restart and a replay of {}", WithCommas(kPortCached),
                  WithCommas(kPortGrown), WithCommas(kPortReplay)))
      .Prompt(kPortCached)
      .Prompt(kPortGrown)
      .Do(Step::Kind::kReopen)
      .Prompt(length)
      .AddTo(cases);
}

}  // namespace

std::vector<Case> PrefixCases(const Scope& scope) {
  std::vector<Case> cases;
  if (scope.first) {
    const int64_t length =
        scope.midway() && scope.length == scope.FullLength() ? kLongestConversation : scope.length;
    AddConversations(scope, std::clamp(length, kShortestConversation, kLongestConversation), cases);
  }
  if (scope.context.long_fed() && scope.context.tokens < kPortGrown) {
    const int64_t length = scope.context.tokens;
    NewConversation(scope, length, scope.blocks.back(), "growing to the end of the context")
        .Prompt(length - 1271)
        .Prompt(length)
        .AddTo(cases);
  }
  if (scope.Covers(kPortGrown) && (scope.named || !scope.context.planted)) {
    for (const int64_t block : scope.blocks) AddPortCase(scope, block, cases);
  }
  return cases;
}

}  // namespace lockstep
