#include "engine/generate.h"

#include <algorithm>

#include "engine/feed.h"
#include "engine/prefix_cache.h"

namespace lockstep {
namespace {

void CheckOptions(const Config& config, const GenerateOptions& options) {
  CheckSampling(options.sampling);
  if (options.max_tokens < 0) Refuse("max_tokens is {}, but must be 0 or more", options.max_tokens);
  for (const int32_t token : options.stop_tokens.value_or(std::vector<int32_t>())) {
    if (token < 0 || token >= config.vocab)
      Refuse("the stop token {} is outside the vocabulary, 0 to {}", token, config.vocab - 1);
  }
}

// The next prompt of a conversation usually begins with this one and its reply.
void KeepReply(Runtime& runtime, const LiveState& state, std::span<const int32_t> prompt,
               const Generation& reply, std::string_view cache_salt, const Logger& log) {
  if (!runtime.knobs.stores_prompts() || state.position() == std::ssize(prompt)) return;
  std::vector<int32_t> text(prompt.begin(), prompt.end());
  text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
  runtime.store->KeepAnchor({OwnerOfAnchors(runtime, cache_salt), text, log}, state);
}

}  // namespace

Generation GenerateReply(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                         const GenerateOptions& options, const Logger& log) {
  CheckOptions(runtime.config, options);
  const std::vector<int32_t> stops = options.stop_tokens.value_or(runtime.config.end_tokens);
  Generation reply;
  const auto goes_on = [&] {
    if (options.progress && !options.progress(reply)) reply.finish = Ending::kCancelled;
    return reply.finish != Ending::kCancelled;
  };
  const auto watch = [&](const PromptResult& so_far) {
    reply.reused = so_far.reused;
    reply.computed = so_far.computed;
    return goes_on();
  };
  auto [logits, reused, computed] =
      TakePrompt(runtime, state, prompt, log, watch, options.cache_salt);
  reply.computed = computed;
  if (reply.finish == Ending::kCancelled) return reply;

  const int64_t most = std::min(options.max_tokens, runtime.config.max_context - state.position());
  while (std::ssize(reply.tokens) < most) {
    if (!reply.tokens.empty())
      logits = FeedTokens(runtime, state, std::span(reply.tokens).last(1), {Logits::kLast});
    if (options.on_logits) options.on_logits(logits);
    const int32_t token = ChooseToken(logits, options.sampling, state.position());
    if (std::ranges::count(stops, token) > 0) {
      reply.finish = Ending::kStop;
      reply.stop_token = token;
      break;
    }
    reply.tokens.push_back(token);
    if (!goes_on()) return reply;
  }
  KeepReply(runtime, state, prompt, reply, options.cache_salt, log);
  return reply;
}

}  // namespace lockstep
