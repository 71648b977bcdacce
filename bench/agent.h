// A coding agent's conversation, as a server sees it: whole prompts that grow, branch and shrink.
#ifndef LOCKSTEP_BENCH_AGENT_H_
#define LOCKSTEP_BENCH_AGENT_H_

#include <memory>
#include <string_view>
#include <vector>

#include "bench/expected_results.h"

namespace lockstep {

inline constexpr int64_t kLeastAgentContext = 256;

struct AgentTurn {
  std::string_view kind;
  // Its `tokens` are the prompt's last few, which later prompts rewrite.
  std::shared_ptr<const RunInput> input;
};

// `whole` gives the row and the variant. The longest prompt fills the context.
std::vector<AgentTurn> AgentTurns(const Config& config, const RunInput& whole, uint64_t seed);

// Adds a turn that was timed and checked to the run's sample.
void AddTurn(Sample& run, const AgentTurn& turn, const Sample& part, int64_t store_bytes);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_AGENT_H_
