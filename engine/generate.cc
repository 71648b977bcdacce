#include "engine/generate.h"

#include <algorithm>

#include "base/units.h"

namespace lockstep {
namespace {

// Returns the stop tokens.
std::vector<int32_t> CheckOptions(const Config& config, const GenerateOptions& options) {
  CheckSampling(options.sampling);
  if (options.max_tokens < 0) Refuse("max_tokens is {}, but must be 0 or more", options.max_tokens);
  std::vector<int32_t> stop_tokens = options.stop_tokens.value_or(config.end_tokens);
  for (const int32_t token : stop_tokens) {
    if (token < 0 || token >= config.vocab)
      Refuse("the stop token {} is outside the vocabulary, 0 to {}", token, config.vocab - 1);
  }
  return stop_tokens;
}

}  // namespace

ReplyTask::ReplyTask(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                     const GenerateOptions& options, const Logger& log)
    : runtime_(runtime),
      state_(state),
      prompt_(prompt),
      options_(options),
      log_(log),
      stop_tokens_(CheckOptions(runtime.config, options)),
      most_tokens_(std::min(options.max_tokens, runtime.config.max_context - std::ssize(prompt))),
      prompt_task_(
          runtime, state, prompt, log,
          [this](const PromptResult& so_far) {
            reply_.reused = so_far.reused;
            reply_.computed = so_far.computed;
            return GoesOn();
          },
          options.cache_salt),
      done_(prompt_task_.done()) {}

bool ReplyTask::GoesOn() {
  if (options_.progress && !options_.progress(reply_)) reply_.finish = Ending::kCancelled;
  return reply_.finish != Ending::kCancelled;
}

// A step gives a token more than it accepts.
int64_t ReplyTask::MostGuesses() const {
  return std::min({runtime_.config.draft.places, runtime_.knobs.draft_tokens,
                   most_tokens_ - std::ssize(reply_.tokens) - 1});
}

std::optional<DraftRequest> ReplyTask::WantedDraft() const {
  if (MostGuesses() == 0 || pause_ > 0) return std::nullopt;
  return DraftRequest{&state_, reply_.tokens.back(), options_.sampling};
}

void ReplyTask::StartStep(const Draft& draft) {
  step_tokens_ = {reply_.tokens.back()};
  const auto least_chance = static_cast<float>(runtime_.knobs.draft_confidence_percent) / 100;
  float chance = 1;
  for (int64_t i = 0; i < std::min<int64_t>(MostGuesses(), std::ssize(draft.tokens)); ++i) {
    chance *= draft.confidence[i];
    if (i > 0 && chance < least_chance) break;
    step_tokens_.push_back(draft.tokens[i]);
  }
  step_.emplace(runtime_, state_, step_tokens_, Logits::kAll);
}

Feed::Block ReplyTask::NextBlock() {
  return step_ ? Feed::Block{&*step_, step_->left()} : prompt_task_.NextBlock();
}

void ReplyTask::AfterBlock(int64_t length) {
  if (step_) {
    const std::vector<float> logits = step_->Finish();
    step_.reset();
    return Verify(logits);
  }
  prompt_task_.AfterBlock(length);
  if (in_prompt()) return;
  reply_.computed = prompt_task_.result().computed;
  if (reply_.finish == Ending::kCancelled || most_tokens_ == 0 ||
      !TakeToken(prompt_task_.result().logits))
    End();
}

bool ReplyTask::TakeToken(std::span<const float> logits) {
  if (options_.on_logits) options_.on_logits(logits);
  const int32_t token =
      ChooseToken(logits, options_.sampling, std::ssize(prompt_) + std::ssize(reply_.tokens));
  if (std::ranges::count(stop_tokens_, token) > 0) {
    reply_.finish = Ending::kStop;
    reply_.stop_token = token;
    return false;
  }
  reply_.tokens.push_back(token);
  return GoesOn() && std::ssize(reply_.tokens) < most_tokens_;
}

// A guess stays only if it is the token that is chosen there anyway. So the reply, and the state at
// its end, are those of single steps.
void ReplyTask::Verify(std::span<const float> logits) {
  const int64_t vocab = runtime_.config.vocab;
  const int64_t guesses = std::ssize(step_tokens_) - 1;
  int64_t accepted = 0;
  bool goes_on = true;
  const auto take_back_the_rest = [&] {
    if (accepted < guesses) runtime_.seams.rollback(state_, guesses - accepted);
  };
  try {
    while ((goes_on = TakeToken(logits.subspan(accepted * vocab, vocab))) && accepted < guesses &&
           reply_.tokens.back() == step_tokens_[accepted + 1])
      ++accepted;
  } catch (...) {
    take_back_the_rest();
    throw;
  }
  take_back_the_rest();
  reply_.drafted += guesses;
  reply_.accepted += accepted;
  PaceDrafts(guesses, accepted);
  if (!goes_on) End();
}

// A draft head that keeps missing only costs time, so it is asked ever more seldom.
void ReplyTask::PaceDrafts(int64_t guesses, int64_t accepted) {
  constexpr int64_t kMissesAllowed = 3;
  if (guesses == 0 || runtime_.knobs.draft_confidence_percent == 0) {
    --pause_;
    return;
  }
  misses_ = accepted > 0 ? 0 : misses_ + 1;
  pause_ = misses_ > kMissesAllowed ? 1 << std::min<int64_t>(misses_ - kMissesAllowed - 1, 4) : 0;
}

void ReplyTask::End() {
  done_ = true;
  if (reply_.drafted > 0) {
    log_(fmt::format("[speculation] drafted={} accepted={} acceptance_rate={:.3f}",
                     WithCommas(reply_.drafted), WithCommas(reply_.accepted),
                     reply_.acceptance_rate()));
  }
  if (reply_.finish == Ending::kCancelled || !runtime_.knobs.stores_prompts() ||
      state_.position() == std::ssize(prompt_))
    return;
  // The next prompt of a conversation usually begins with this one and its reply.
  std::vector<int32_t> text(prompt_.begin(), prompt_.end());
  text.insert(text.end(), reply_.tokens.begin(), reply_.tokens.end());
  runtime_.store->KeepAnchor(
      {OwnerOfAnchors(runtime_, options_.cache_salt), text, log_, runtime_.Hurried()}, state_);
}

}  // namespace lockstep
