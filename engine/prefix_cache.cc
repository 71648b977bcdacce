#include "engine/prefix_cache.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "base/units.h"
#include "engine/feed.h"

namespace lockstep {
namespace {

// So that single steps do not flood the log.
constexpr int64_t kLeastTokensPerLine = 128;

std::string RateOf(int64_t tokens, double seconds) {
  return fmt::format("{:.1f}", static_cast<double>(tokens) / seconds);
}

void LogMatch(const PrefixMatch& match, int64_t length, const Logger& log) {
  const std::string lengths = fmt::format("old={} new={} lcp={}", WithCommas(match.old),
                                          WithCommas(length), WithCommas(match.lcp));
  log(match.base == 0 ? "[prefix-cache] MISS " + lengths
                      : fmt::format("[prefix-cache] LCP-HIT {} base={} replay={}", lengths,
                                    WithCommas(match.base), WithCommas(length - match.base)));
}

}  // namespace

std::set<int64_t> AnchorPositions(const Knobs& knobs, int64_t length, const PrefixMatch& match) {
  std::set<int64_t> positions;
  if (!knobs.stores_prompts()) return positions;
  for (int64_t i = 0; i < knobs.anchors_per_prompt; ++i) {
    positions.insert(length - knobs.guard_tokens - i * knobs.anchor_stride);
  }
  // Otherwise the same prompt again would find no anchor near its end: it needs its last token.
  if (knobs.guard_tokens == 0 || knobs.guard_tokens >= length) positions.insert(length - 1);
  if (match.lcp < std::min(match.old, length)) positions.insert(match.lcp);
  positions.erase(positions.begin(), positions.upper_bound(match.base));
  return positions;
}

SnapshotOwner OwnerOfAnchors(Runtime& runtime, std::string_view cache_salt) {
  SnapshotOwner owner = runtime.owner();
  if (!cache_salt.empty())
    owner.fingerprint = Hasher().Add(owner.fingerprint).Add(BytesOf(cache_salt)).Finish();
  return owner;
}

PromptResult TakePrompt(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                        const Logger& log, const std::function<bool(const PromptResult&)>& watch,
                        std::string_view cache_salt) {
  const Knobs& knobs = runtime.knobs;
  const int64_t length = std::ssize(prompt);
  CheckBlock(runtime.config, 0, prompt);
  MakeRoom(runtime, state, length, length, Logits::kLast);
  const PrefixRequest request{OwnerOfAnchors(runtime, cache_salt), prompt, log};

  const Stopwatch stopwatch;
  const PrefixMatch match = runtime.store->Resume(request, length - 1, state);
  LogMatch(match, length, log);
  PromptResult result{{}, match.base, 0};
  if (watch && !watch(result)) return result;

  const Stopwatch replaying;
  const bool hit = match.base > 0;
  int64_t logged = 0;
  FeedOptions options;
  options.block = std::min(hit ? knobs.replay_block : kMaxContext, knobs.chunk_tokens);
  bool wanted = true;
  options.after_block = [&](int64_t tokens) {
    result.computed += tokens;
    const int64_t total = length - match.base;
    if (hit && result.computed >= std::min(logged + kLeastTokensPerLine, total)) {
      logged = result.computed;
      log(fmt::format("[prefix-replay-block] done={}/{} block={} tok_s={}", WithCommas(logged),
                      WithCommas(total), options.block, RateOf(logged, replaying.seconds())));
    }
    return wanted = wanted && (!watch || watch(result));
  };
  // A feed leaves a whole state, so ending one at an anchor is all that the anchor needs.
  const auto feed_to = [&](int64_t end) {
    if (end == state.position() || !wanted) return;
    options.logits = end == length ? Logits::kLast : Logits::kNone;
    result.logits =
        FeedTokens(runtime, state, prompt.first(end).subspan(state.position()), options);
  };
  for (const int64_t anchor : AnchorPositions(knobs, length, match)) {
    feed_to(anchor);
    if (!wanted) break;
    runtime.store->KeepAnchor(request, state);
  }
  feed_to(length);
  if (!wanted) {
    // A client that gave up waiting will ask again, and should get further each time.
    if (knobs.stores_prompts()) runtime.store->KeepAnchor(request, state);
    return result;
  }
  if (knobs.stores_prompts()) runtime.store->KeepPrompt(request, state);

  const double seconds = stopwatch.seconds();
  log(fmt::format(
      "[prefill-bench] mode={} new={} reused={} total={} time={:.3f}s new_tok_s={} "
      "effective_tok_s={}",
      hit ? "replay" : "cold", WithCommas(result.computed), WithCommas(result.reused),
      WithCommas(length), seconds, RateOf(result.computed, seconds), RateOf(length, seconds)));
  return result;
}

}  // namespace lockstep
