#include <algorithm>
#include <list>
#include <set>

#include "engine/engine.h"
#include "engine/scheduler.h"

namespace lockstep {

struct Sequence::Impl {
  Impl(std::shared_ptr<Runtime> shared, int64_t max_reject)
      : runtime(std::move(shared)), owned(runtime->NewState(max_reject)), state(*owned) {}

  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<LiveState> owned;
  LiveState& state;
};

Sequence::Sequence(std::shared_ptr<Runtime> runtime, int64_t max_reject)
    : impl_(std::make_unique<Impl>(std::move(runtime), max_reject)) {}
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

int64_t Sequence::position() const { return impl_->state.position(); }

int64_t Sequence::max_reject() const { return impl_->state.max_reject(); }

std::vector<float> Sequence::Feed(std::span<const int32_t> tokens, Logits logits, Tap* tap) {
  lockstep::Feed feed(*impl_->runtime, impl_->state, tokens, logits, tap);
  Feed::Run(*impl_->runtime, {{&feed, feed.left()}});
  return feed.Finish();
}

std::vector<std::vector<float>> Engine::FeedBatch(std::span<const BatchEntry> entries) const {
  std::set<const Sequence*> seen;
  for (const BatchEntry& entry : entries) {
    const std::string name = fmt::format("entry {}", seen.size());
    if (entry.sequence == nullptr || entry.sequence->impl_->runtime != runtime_)
      Refuse("{}: a batch takes only sequences of its own engine", name);
    if (!seen.insert(entry.sequence).second)
      Refuse("{}: its sequence comes twice in the batch", name);
    LiveState& state = entry.sequence->impl_->state;
    CheckBlock(runtime_->config, state.position(), entry.tokens, name);
    state.DemandWhole();
    state.Commit(state.position() + std::ssize(entry.tokens));
  }
  std::list<Feed> feeds;
  std::vector<Feed::Block> blocks;
  for (const BatchEntry& entry : entries) {
    Feed& feed = feeds.emplace_back(*runtime_, entry.sequence->impl_->state, entry.tokens,
                                    entry.logits, entry.tap);
    blocks.push_back({&feed, feed.left()});
  }
  // Only the first block leaves work out, so that is the one with the fewest logits for its length.
  const auto spared = std::ranges::max_element(entries, {}, [](const BatchEntry& entry) {
    return std::ssize(entry.tokens) - LogitRows(entry.logits, std::ssize(entry.tokens));
  });
  if (!entries.empty()) std::swap(blocks.front(), blocks[spared - entries.begin()]);
  Feed::Run(*runtime_, blocks);
  std::vector<std::vector<float>> logits(feeds.size());
  std::ranges::transform(feeds, logits.begin(), &Feed::Finish);
  return logits;
}

void Sequence::Rollback(int64_t count) { impl_->runtime->seams.rollback(impl_->state, count); }

Draft Sequence::MakeDraft(int32_t lead) {
  return std::move(MakeDrafts(*impl_->runtime, std::array{DraftRequest{&impl_->state, lead}})[0]);
}

PromptResult Sequence::Prompt(std::span<const int32_t> tokens, const Logger& log) {
  const Logger used = log ? log : [](const std::string& /*line*/) {};
  PromptTask task(*impl_->runtime, impl_->state, tokens, used);
  while (!task.done()) {
    const Feed::Block block = task.NextBlock();
    Feed::Run(*impl_->runtime, {block});
    task.AfterBlock(block.length);
  }
  return std::move(task.result());
}

Generation Sequence::Generate(std::span<const int32_t> prompt, const GenerateOptions& options,
                              const Logger& log) {
  Scheduler::Impl scheduler(impl_->runtime);
  std::future<Generation> reply =
      scheduler.Add(impl_->owned, {prompt.begin(), prompt.end()}, options, log);
  while (scheduler.Step()) {
  }
  return reply.get();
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
