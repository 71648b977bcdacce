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

Feed::Feed(Runtime& runtime, LiveState& state, std::span<const int32_t> tokens, Logits logits,
           Tap* tap)
    : state_(state), tokens_(tokens), wanted_(logits), tap_(tap) {
  CheckBlock(runtime.config, state.position(), tokens);
  logits_.resize(LogitRows(logits, left()) * runtime.config.vocab);
  state.Commit(state.position() + left());
  change_.emplace(state, left());
}

void Feed::Run(Runtime& runtime, std::vector<Block> blocks) {
  for (auto next = blocks.begin(); next != blocks.end();) {
    std::vector<Block> pass;
    int64_t room = runtime.knobs.chunk_tokens;
    while (next != blocks.end() && room > 0 && std::ssize(pass) < kMaxSegments) {
      const int64_t length = std::min(next->length, room);
      pass.push_back({next->feed, length});
      room -= length;
      if ((next->length -= length) == 0) ++next;
    }
    RunPass(runtime, pass);
  }
}

void Feed::RunPass(Runtime& runtime, std::span<const Block> blocks) {
  std::vector<BlockPlan> plans;
  plans.reserve(blocks.size());
  for (const Block& block : blocks)
    plans.push_back(runtime.seams.planner(runtime.config, block.feed->Request(block.length)));

  const std::scoped_lock lock(runtime.turn);
  runtime.seams.pass(plans);
  std::vector<std::vector<int32_t>> tokens(blocks.size());
  std::vector<Segment> segments;
  segments.reserve(blocks.size());
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Feed& feed = *blocks[i].feed;
    tokens[i] = feed.TokensOf(plans[i]);
    segments.push_back(
        {plans[i], feed.state_.caches(), feed.state_.draft_caches(), tokens[i], feed.tap_});
  }
  runtime.Run({runtime.model, runtime.config, runtime.model.weights, runtime.experts,
               *runtime.backend, runtime.workspace, segments},
              blocks.front().feed->state_.graphs());

  const float* made = runtime.workspace.logits.data;
  for (size_t i = 0; i < blocks.size(); ++i) {
    Feed& feed = *blocks[i].feed;
    const int64_t count = (plans[i].length - plans[i].first_logit) * runtime.config.vocab;
    const std::span to = std::span(feed.logits_).subspan(feed.logits_filled_, count);
    runtime.backend->Download(made, WritableBytesOf(to));
    made += count;
    feed.logits_filled_ += count;
    feed.done_ += blocks[i].length;
  }
}

BlockRequest Feed::Request(int64_t length) const {
  const int64_t count = std::ssize(tokens_);
  const int64_t end = state_.position() + count;
  return {state_.position() + done_, length, end, end - LogitRows(wanted_, count),
          state_.max_reject()};
}

std::vector<int32_t> Feed::TokensOf(const BlockPlan& plan) const {
  const int64_t own = std::min(plan.lookback, done_);
  std::vector<int32_t> tokens(state_.history().end() - (plan.lookback - own),
                              state_.history().end());
  tokens.insert(tokens.end(), tokens_.begin() + done_ - own, tokens_.begin() + done_ + plan.length);
  return tokens;
}

void Feed::EndSoon() {
  const int64_t reach = LateLayersReach(state_.config());
  if (reach >= left()) return;
  tokens_ = tokens_.first(done_ + reach);
  wanted_ = Logits::kNone;
  logits_.clear();
}

std::vector<float> Feed::Finish() {
  LOCKSTEP_ASSERT(left() == 0);
  change_.value().Complete(tokens_, wanted_ == Logits::kAll);
  return std::move(logits_);
}

}  // namespace lockstep
