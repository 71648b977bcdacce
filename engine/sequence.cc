#include <algorithm>

#include "engine/engine.h"
#include "engine/forward.h"
#include "engine/runtime.h"

namespace lockstep {

class Sequence::Impl {
 public:
  explicit Impl(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {
    const std::scoped_lock lock(runtime_->turn);
    auto caches = std::make_unique<Caches>(config(), *runtime_->backend);
    caches->Commit(std::min(runtime_->knobs.prealloc_tokens, config().max_context));
    caches_ = std::move(caches);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    const std::scoped_lock lock(runtime_->turn);
    caches_.reset();
  }

  int64_t position() const { return position_; }

  std::vector<float> Feed(std::span<const int32_t> tokens, Logits wanted, Tap* tap) {
    DemandWhole();
    CheckBlock(config(), position_, tokens);
    const int64_t count = std::ssize(tokens);
    const int64_t end = position_ + count;
    const int64_t logit_rows = LogitRows(wanted, count);
    const int64_t chunk = std::min(count, runtime_->knobs.chunk_tokens);

    // All the memory that the feed needs is found before the state is touched.
    std::vector<float> logits(logit_rows * config().vocab);
    std::vector<int32_t> joined = history_;
    joined.insert(joined.end(), tokens.begin(), tokens.end());
    {
      const std::scoped_lock lock(runtime_->turn);
      caches_->Commit(end);
      runtime_->workspace.Fit(chunk, std::min(chunk, logit_rows));
    }

    whole_ = false;
    std::span<uint8_t> unfilled = WritableBytesOf(logits);
    for (int64_t done = 0; done < count; done += chunk) {
      const int64_t length = std::min(chunk, count - done);
      const BlockPlan plan =
          runtime_->planner(config(), {position_ + done, length, end, end - logit_rows});
      const int64_t first = std::ssize(history_) + done - plan.lookback;
      const std::scoped_lock lock(runtime_->turn);
      const Block block{
          runtime_->model, *runtime_->backend, runtime_->workspace, *caches_, plan, tap};
      UploadInputs(block, std::span(joined).subspan(first, plan.lookback + length));
      Forward(block);
      const op::PackedOut made = block.workspace.logits.As<uint8_t>();
      block.backend.Download(made.data, unfilled.first(made.count * made.width));
      unfilled = unfilled.subspan(made.count * made.width);
    }
    history_.assign(joined.end() - std::min(end, config().ngram - 1), joined.end());
    position_ = end;
    whole_ = true;
    return logits;
  }

  void Reset() {
    position_ = 0;
    history_.clear();
    whole_ = true;
  }

  int64_t Save(const Path& path) const {
    DemandWhole();
    SnapshotWriter writer(path, runtime_->owner(), position_);
    for (const Piece& piece : StatePieces(config(), position_)) {
      ReadPiece(piece, [&](Bytes bytes) { writer.Write(bytes); });
    }
    return writer.Commit();
  }

  void Restore(const Path& path) {
    const SnapshotReader reader(path, runtime_->owner(), config());
    Write(reader.position(), reader.pieces());
  }

  State Read() const {
    DemandWhole();
    State state{position_, {}};
    for (const Piece& piece : StatePieces(config(), position_)) {
      std::vector<uint8_t>& copy = state.pieces.emplace_back();
      copy.reserve(piece.bytes());
      ReadPiece(piece, [&](Bytes bytes) { copy.insert(copy.end(), bytes.begin(), bytes.end()); });
    }
    return state;
  }

  void Write(int64_t position, std::span<const Bytes> pieces) {
    CheckState(config(), position, pieces);
    const std::vector<Piece> layout = StatePieces(config(), position);
    std::vector<int32_t> history = TokensOf(pieces.front());
    const std::scoped_lock lock(runtime_->turn);
    caches_->Commit(position);
    whole_ = false;
    for (size_t i = 1; i < layout.size(); ++i) {
      Bytes rest = pieces[i];
      for (const std::span<uint8_t> run : caches_->Locate(layout[i])) {
        runtime_->backend->Upload(rest.first(run.size()), run.data());
        rest = rest.subspan(run.size());
      }
    }
    history_ = std::move(history);
    position_ = position;
    whole_ = true;
  }

 private:
  const Config& config() const { return runtime_->config; }

  void DemandWhole() const {
    if (!whole_) Refuse("an earlier feed failed midway; reset or restore the sequence first");
  }

  // In slabs, so that saving needs no second copy of a long state.
  template <typename Sink>
  void ReadPiece(const Piece& piece, const Sink& sink) const {
    if (piece.kind == PieceKind::kTokens) return sink(BytesOf(history_));
    constexpr size_t kSlabBytes = size_t{1} << 18;
    std::vector<uint8_t> slab;
    for (const std::span<uint8_t> run : caches_->Locate(piece)) {
      for (size_t done = 0; done < run.size(); done += kSlabBytes) {
        slab.resize(std::min(kSlabBytes, run.size() - done));
        {
          const std::scoped_lock lock(runtime_->turn);
          runtime_->backend->Download(run.data() + done, slab);
        }
        sink(slab);
      }
    }
  }

  std::shared_ptr<Runtime> runtime_;
  std::unique_ptr<Caches> caches_;
  int64_t position_ = 0;
  std::vector<int32_t> history_;  // The last N - 1 tokens.
  bool whole_ = true;             // False if a tap or the back end threw in the middle of a change.
};

Sequence::Sequence(std::shared_ptr<Runtime> runtime)
    : impl_(std::make_unique<Impl>(std::move(runtime))) {}
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

int64_t Sequence::position() const { return impl_->position(); }
std::vector<float> Sequence::Feed(std::span<const int32_t> tokens, Logits logits, Tap* tap) {
  return impl_->Feed(tokens, logits, tap);
}
void Sequence::Reset() { impl_->Reset(); }
int64_t Sequence::Save(const Path& path) const { return impl_->Save(path); }
void Sequence::Restore(const Path& path) { impl_->Restore(path); }
State Sequence::ReadState() const { return impl_->Read(); }
void Sequence::WriteState(const State& state) { impl_->Write(state.position, ViewPieces(state)); }

}  // namespace lockstep
