#include "harness/cases/sensitivity.h"

#include <algorithm>

#include "model/random.h"

namespace lockstep {

std::string WhyLogitsProveNothing(const Model& model, const Knobs& knobs) {
  constexpr int kAttempts = 4;
  const Config& config = model.config();
  Knobs plain;
  plain.cache_dir = knobs.cache_dir;
  plain.prealloc_tokens = 0;
  const std::unique_ptr<Subject> engine = EngineSubject(model, plain);
  const auto last_logits = [&](const std::vector<int32_t>& tokens) {
    engine->Reset();
    return engine->Feed(tokens, Logits::kLast);
  };
  const auto other = [&](int32_t token) {
    return static_cast<int32_t>((token + 1) % config.vocab);
  };
  const int64_t length = std::min<int64_t>(4, config.max_context);
  const bool looks_back = length > 1 && (config.window > 1 || !config.kv_sources.empty() ||
                                         !config.engram_layers.empty());
  bool on_token = false;
  Random random(0, "sensitivity");
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::vector<int32_t> tokens = random.Tokens(length, config.vocab);
    const std::vector<float> first = last_logits(tokens);
    std::ranges::transform(tokens.begin(), tokens.end() - 1, tokens.begin(), other);
    if (looks_back && last_logits(tokens) != first) return "";
    tokens.back() = other(tokens.back());
    on_token = on_token || last_logits(tokens) != first;
    if (on_token && !looks_back) return "";
  }
  return fmt::format(
      "the logits of {} {}, so a wrong engine would give them too; are its weights zero? Give "
      "another --model",
      Excerpt(model.name, 200),
      on_token ? "do not depend on earlier tokens" : "do not depend on the tokens at all");
}

}  // namespace lockstep
