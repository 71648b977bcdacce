#include "bench/agent.h"

#include <algorithm>
#include <array>

#include "model/random.h"

namespace lockstep {
namespace {

// Lengths are in these parts of the context.
constexpr int64_t kAgentParts = 32;
constexpr int64_t kSystemPromptParts = 8;
// The chat format ends a prompt with tokens that the next one may not have there.
constexpr int64_t kRewrittenEnd = 2;

struct ScriptedTurn {
  std::string_view kind;
  size_t follows;  // A turn's number from 1, or 0 for the system prompt alone.
  int64_t parts;
};

constexpr std::array<ScriptedTurn, 16> kAgentScript = {{{"start", 0, 10},
                                                        {"grow", 1, 11},
                                                        {"grow", 2, 14},
                                                        {"grow", 3, 15},
                                                        {"grow", 4, 19},
                                                        {"grow", 5, 20},
                                                        {"branch", 4, 17},
                                                        {"grow", 7, 21},
                                                        {"subagent", 0, 11},
                                                        {"resume", 8, 23},
                                                        {"grow", 10, 24},
                                                        {"grow", 11, 32},
                                                        {"compact", 0, 12},
                                                        {"grow", 13, 13},
                                                        {"grow", 14, 16},
                                                        {"grow", 15, 17}}};

}  // namespace

std::vector<AgentTurn> AgentTurns(const Config& config, const RunInput& whole, uint64_t seed) {
  const int64_t context = whole.label.context;
  Random random(seed, fmt::format("agent {} {}", context, whole.variant));
  const std::vector<int32_t> system =
      random.Tokens(context * kSystemPromptParts / kAgentParts, config.vocab);
  std::vector<AgentTurn> turns;
  for (const auto& [kind, follows, parts] : kAgentScript) {
    // Off the round numbers, so that turns begin on both sides of a pair and of a page.
    const int64_t end =
        context * parts / kAgentParts - (parts == kAgentParts ? 0 : random.Below(4));
    RunInput turn{whole.label, whole.variant, end - kRewrittenEnd, system, {}, {}};
    turn.turn = std::ssize(turns) + 1;
    if (follows > 0) {
      turn.parent = turns[follows - 1].input;
      turn.before = turn.parent->before;
    }
    std::ranges::copy(random.Tokens(turn.start - std::ssize(turn.before), config.vocab),
                      std::back_inserter(turn.before));
    turn.tokens = random.Tokens(kRewrittenEnd, config.vocab);
    turn.after =
        random.Tokens(std::min(RunInput::kStepsAfter, config.max_context - end), config.vocab);
    const std::vector<int32_t> text = turn.Text();
    for (const AgentTurn& earlier : turns) {
      const std::vector<int32_t> old = earlier.input->Text();
      turn.seen = std::max<int64_t>(turn.seen, std::ranges::mismatch(text, old).in1 - text.begin());
    }
    turns.push_back({kind, std::make_shared<const RunInput>(std::move(turn))});
  }
  return turns;
}

void AddTurn(Sample& run, const AgentTurn& turn, const Sample& part, int64_t store_bytes) {
  const RunInput& input = *turn.input;
  run.turns.push_back({std::string(turn.kind), input.end(), input.end() - input.seen, part.reused,
                       part.seconds, store_bytes});
  if (part.outcome != Outcome::kRight) {
    run.outcome = part.outcome;
    run.detail = fmt::format("turn {} ({}): {}", input.turn, turn.kind, part.detail);
    run.location = part.location;
  }
  run.through_prompt = true;
  run.reused += part.reused;
  run.computed += part.computed;
  run.seconds += part.seconds;
  run.first_token_seconds = run.seconds / static_cast<double>(run.turns.size());
  run.device_seconds += part.device_seconds;
  run.peak_bytes = std::max(run.peak_bytes, part.peak_bytes);
  run.device_peak_bytes = std::max(run.device_peak_bytes, part.device_peak_bytes);
  if (input.end() == run.end) run.committed_bytes = part.committed_bytes;
  for (const auto& [name, count] : part.work) run.work[name] += count;
  if (!part.digest.empty())
    run.digest = Hex(Hasher().Add(BytesOf(run.digest)).Add(BytesOf(part.digest)).Finish());
}

}  // namespace lockstep
