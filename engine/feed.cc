#include "engine/feed.h"

#include <algorithm>

#include "engine/forward.h"

namespace lockstep {

void MakeRoom(Runtime& runtime, LiveState& state, int64_t end, int64_t count, Logits logits) {
  state.Commit(end);
  const int64_t chunk = std::min(count, runtime.knobs.chunk_tokens);
  const std::scoped_lock lock(runtime.turn);
  runtime.workspace.Fit(chunk, LogitRows(logits, chunk));
}

std::vector<float> FeedTokens(Runtime& runtime, LiveState& state, std::span<const int32_t> tokens,
                              const FeedOptions& options) {
  const Config& config = runtime.config;

  CheckBlock(config, state.position(), tokens);
  const int64_t start = state.position();
  const int64_t count = std::ssize(tokens);
  int64_t end = start + count;
  int64_t logit_rows = LogitRows(options.logits, count);
  const int64_t longest = std::min({count, options.block, runtime.knobs.chunk_tokens});

  std::vector<float> logits(logit_rows * config.vocab);
  std::vector<int32_t> recent = state.history();  // Then each block's tokens.
  recent.reserve(config.ngram + longest);
  MakeRoom(runtime, state, end, longest, options.logits);

  std::span<uint8_t> unfilled = WritableBytesOf(logits);
  const auto run_block = [&](int64_t done, int64_t length) {
    const BlockPlan plan = runtime.planner(config, {start + done, length, end, end - logit_rows});
    recent.insert(recent.end(), tokens.begin() + done, tokens.begin() + done + length);
    {
      const std::scoped_lock lock(runtime.turn);
      const Block block{runtime.model,     runtime.experts, *runtime.backend,
                        runtime.workspace, state.caches(),  plan,
                        options.tap};
      UploadInputs(block, std::span(recent).last(plan.lookback + length));
      const bool may_capture = runtime.knobs.uses_graphs() &&
                               length <= runtime.knobs.replay_block && options.tap == nullptr &&
                               !runtime.experts.sharded();
      may_capture ? state.graphs().Run(block.backend, plan, [&] { Forward(block); })
                  : Forward(block);
      const op::PackedOut made = block.workspace.logits.As<uint8_t>();
      block.backend.Download(made.data, unfilled.first(made.count * made.width));
      unfilled = unfilled.subspan(made.count * made.width);
    }
    recent.erase(recent.begin(), recent.end() - std::min(std::ssize(recent), config.ngram - 1));
  };
  state.Advance(count, [&] {
    for (int64_t at = start; at < end;) {
      const int64_t length = std::min(longest, end - at);
      run_block(at - start, length);
      at += length;
      const bool goes_on = !options.after_block || options.after_block(length);
      if (goes_on || at + LateLayersReach(config) >= end) continue;
      end = at + LateLayersReach(config);
      logit_rows = 0;
    }
    return LiveState::Reached{end, std::move(recent)};
  });
  logits.resize(logit_rows * config.vocab);
  return logits;
}

}  // namespace lockstep
