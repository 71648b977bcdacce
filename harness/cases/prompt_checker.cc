#include "harness/cases/prompt_checker.h"

#include <algorithm>

#include "base/units.h"

namespace lockstep {
namespace {

// A longer one that only grows is not computed again from its start.
constexpr size_t kLongestRepeatedColdRun = 8192;

}  // namespace

int64_t ReuseForecast::Take(const std::vector<int32_t>& prompt) {
  const int64_t length = std::ssize(prompt);
  int64_t reused = 0;
  std::pair<int64_t, int64_t> nearest;  // The tokens shared with a stored prompt, and its length.
  for (const Stored& old : stored_) {
    const int64_t shared = std::ranges::mismatch(prompt, old.tokens).in1 - prompt.begin();
    nearest = std::max(nearest, {shared, std::ssize(old.tokens)});
    for (const int64_t anchor : old.anchors) {
      if (anchor <= shared && anchor < length) reused = std::max(reused, anchor);
    }
  }
  if (!knobs_.stores_prompts()) return reused;
  std::vector<int64_t> anchors;
  for (int64_t at = length - knobs_.guard_tokens; std::ssize(anchors) < knobs_.anchors_per_prompt;
       at -= knobs_.anchor_stride) {
    anchors.push_back(at);
  }
  if (anchors.front() == length || anchors.front() <= 0) anchors.push_back(length - 1);
  if (nearest.first < length && nearest.first < nearest.second) anchors.push_back(nearest.first);
  std::erase_if(anchors, [&](int64_t anchor) { return anchor <= reused; });
  stored_.push_back({prompt, anchors});
  return reused;
}

std::optional<Mismatch> PromptChecker::Compare(const std::vector<int32_t>& prompt,
                                               const PromptResult& result, Subject& subject) {
  const int64_t length = std::ssize(prompt);
  if (std::ssize(result.logits) != config_.vocab) {
    return CountMismatch("logits returned", std::ssize(result.logits), WithCommas(config_.vocab));
  }
  const std::vector<float> logits = ColdRun(prompt);
  const std::optional<State> got = subject.ReadState();
  const std::optional<State> expected = control_->ReadState();
  std::optional<Mismatch> mismatch =
      got && expected ? StateMismatch(config_, *got, *expected) : std::nullopt;
  if (!mismatch) mismatch = LogitMismatch(config_, result.logits, logits, length - 1);
  if (mismatch || !forecast_) return mismatch;

  const int64_t reused = forecast_->Take(prompt);
  if (result.reused != reused)
    return CountMismatch("reused tokens", result.reused, WithCommas(reused));
  if (result.computed == length - reused) return std::nullopt;
  return CountMismatch("computed tokens", result.computed, WithCommas(length - reused));
}

std::vector<float> PromptChecker::ColdRun(const std::vector<int32_t>& prompt) {
  const size_t held = control_holds_.size();
  const bool goes_on = held > kLongestRepeatedColdRun && held < prompt.size() &&
                       std::equal(control_holds_.begin(), control_holds_.end(), prompt.begin());
  if (!goes_on) control_->Reset();
  control_holds_ = prompt;
  return control_->Feed(std::span(prompt).subspan(goes_on ? held : 0), Logits::kLast);
}

}  // namespace lockstep
