#include "engine/prefix_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"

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

PromptTask::PromptTask(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                       const Logger& log, Watch watch, std::string_view cache_salt)
    : runtime_(runtime), state_(state), request_{{}, prompt, log}, watch_(std::move(watch)) {
  const Knobs& knobs = runtime.knobs;
  const int64_t length = std::ssize(prompt);
  CheckBlock(runtime.config, 0, prompt);
  MakeRoom(runtime, state, length, length, Logits::kLast);
  request_.owner = OwnerOfAnchors(runtime, cache_salt);

  stopwatch_ = {};
  const PrefixMatch match = runtime.store->Resume(request_, length - 1, state);
  LogMatch(match, length, log);
  result_.reused = match.base;
  if (watch_ && !watch_(result_)) return;

  replaying_ = {};
  block_ = std::min(match.base > 0 ? knobs.replay_block : kMaxContext, knobs.chunk_tokens);
  anchors_ = AnchorPositions(knobs, length, match);
  StartFeed();
}

// A feed leaves a whole state, so ending one at an anchor is all that the anchor needs.
void PromptTask::StartFeed() {
  const int64_t length = std::ssize(request_.prompt);
  const int64_t end = anchors_.empty() ? length : *anchors_.begin();
  feed_.emplace(runtime_, state_, request_.prompt.first(end).subspan(state_.position()),
                end == length ? Logits::kLast : Logits::kNone);
}

void PromptTask::LogProgress() {
  const int64_t total = std::ssize(request_.prompt) - result_.reused;
  if (result_.reused == 0 || result_.computed < std::min(logged_ + kLeastTokensPerLine, total))
    return;
  logged_ = result_.computed;
  request_.log(fmt::format("[prefix-replay-block] done={}/{} block={} tok_s={}",
                           WithCommas(logged_), WithCommas(total), block_,
                           RateOf(logged_, replaying_.seconds())));
}

void PromptTask::AfterBlock(int64_t length) {
  result_.computed += length;
  LogProgress();
  wanted_ = wanted_ && (!watch_ || watch_(result_));
  Feed& feed = feed_.value();
  if (!wanted_) feed.EndSoon();
  if (feed.left() > 0) return;
  result_.logits = feed.Finish();
  feed_.reset();
  request_.hurried = runtime_.Hurried();
  // A client that gave up waiting will ask again, and should get further each time.
  if (wanted_ ? anchors_.erase(state_.position()) > 0 : runtime_.knobs.stores_prompts())
    runtime_.store->KeepAnchor(request_, state_);
  if (wanted_) state_.position() < std::ssize(request_.prompt) ? StartFeed() : End();
}

void PromptTask::End() {
  if (runtime_.knobs.stores_prompts()) runtime_.store->KeepPrompt(request_, state_);
  const int64_t length = std::ssize(request_.prompt);
  const double seconds = stopwatch_.seconds();
  request_.log(
      fmt::format("[prefill-bench] mode={} new={} reused={} total={} time={:.3f}s new_tok_s={} "
                  "effective_tok_s={}",
                  result_.reused > 0 ? "replay" : "cold", WithCommas(result_.computed),
                  WithCommas(result_.reused), WithCommas(length), seconds,
                  RateOf(result_.computed, seconds), RateOf(length, seconds)));
}

}  // namespace lockstep
