#include <algorithm>

#include "engine/engine.h"
#include "engine/feed.h"
#include "engine/generate.h"
#include "engine/prefix_cache.h"

namespace lockstep {
namespace {

Logger OrSilence(const Logger& log) {
  return log ? log : [](const std::string&) {};
}

}  // namespace

struct Sequence::Impl {
  explicit Impl(std::shared_ptr<Runtime> shared)
      : runtime(std::move(shared)), state(runtime->config, *runtime->backend, runtime->turn) {
    state.Commit(std::min(runtime->knobs.prealloc_tokens, runtime->config.max_context));
  }

  std::shared_ptr<Runtime> runtime;
  LiveState state;
};

Sequence::Sequence(std::shared_ptr<Runtime> runtime)
    : impl_(std::make_unique<Impl>(std::move(runtime))) {}
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

int64_t Sequence::position() const { return impl_->state.position(); }

std::vector<float> Sequence::Feed(std::span<const int32_t> tokens, Logits logits, Tap* tap) {
  return FeedTokens(*impl_->runtime, impl_->state, tokens, {logits, tap});
}

PromptResult Sequence::Prompt(std::span<const int32_t> tokens, const Logger& log) {
  return TakePrompt(*impl_->runtime, impl_->state, tokens, OrSilence(log));
}

Generation Sequence::Generate(std::span<const int32_t> prompt, const GenerateOptions& options,
                              const Logger& log) {
  return GenerateReply(*impl_->runtime, impl_->state, prompt, options, OrSilence(log));
}

void Sequence::Reset() { impl_->state.Reset(); }

int64_t Sequence::Save(const Path& path) const {
  return impl_->runtime->store->Save(path, impl_->runtime->owner(), impl_->state);
}

void Sequence::Restore(const Path& path) {
  impl_->runtime->store->Restore(path, impl_->runtime->owner(), impl_->state);
}

State Sequence::ReadState() const { return impl_->state.Read(); }
void Sequence::WriteState(const State& state) { impl_->state.Write(state); }

std::map<std::string, int64_t> Sequence::CommittedBytes() const {
  std::map<std::string, int64_t> bytes;
  for (const Piece& piece : StatePieces(impl_->state.config(), position())) {
    bytes[Name(piece.kind)] = piece.kind == PieceKind::kTokens
                                  ? piece.bytes()
                                  : impl_->state.caches().CommittedBytes(piece.kind);
  }
  return bytes;
}

}  // namespace lockstep
