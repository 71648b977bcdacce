#include "engine/live_state.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

LiveState::LiveState(const Config& config, Backend& backend, std::mutex& turn, int64_t max_reject)
    : config_(config), backend_(backend), turn_(turn), max_reject_(max_reject) {
  const std::scoped_lock lock(turn_);
  auto caches = std::make_unique<Caches>(config, backend, max_reject);
  if (config.has_draft())
    draft_caches_ = std::make_unique<Caches>(StageConfig(config), backend, max_reject);
  caches_ = std::move(caches);
}

LiveState::~LiveState() {
  const std::scoped_lock lock(turn_);
  graphs_ = {};
  caches_.reset();
  draft_caches_.reset();
}

int64_t LiveState::context_rows() const {
  return draft_caches_ ? std::min(position_ - first_context_row_, config_.window) : 0;
}

void LiveState::Commit(int64_t tokens) {
  const std::scoped_lock lock(turn_);
  caches_->Commit(tokens);
  if (draft_caches_) draft_caches_->Commit(tokens);
}

// Only the oldest rows of rings and open groups are overwritten, and none by a feed that fits their
// spare slots.
LiveState::Change::Change(LiveState& state, int64_t count) : state_(state) {
  state.DemandWhole();
  const auto back_up = [&](const Caches& caches, Piece piece) {
    const int64_t ring = caches.Table(piece.layer, piece.kind).count;
    piece.rows = std::min(piece.rows, state.position_ + count - ring - piece.first);
    if (piece.rows > 0) backups_.push_back({caches, piece, state.Copy(caches, piece)});
  };
  if (count > state.max_reject_ + 1) {
    for (const Piece& piece : StatePieces(state.config_, state.position_)) {
      if (!piece.grows() && piece.kind != PieceKind::kTokens) back_up(*state.caches_, piece);
    }
    for (const Piece& piece : DraftPieces(state.config_, state.position_, state.context_rows()))
      back_up(*state.draft_caches_, piece);
  }
  state.rejectable_ = 0;
  state.whole_ = false;
}

LiveState::Change::~Change() {
  if (completed_) return;
  try {
    for (const Backup& backup : backups_) state_.Upload(backup.caches, backup.piece, backup.bytes);
    state_.whole_ = true;
  } catch (const std::exception&) {
    // The state is not whole, and its next use says so.
  }
}

void LiveState::Change::Complete(std::span<const int32_t> tokens, bool every_layer) {
  const int64_t count = std::ssize(tokens);
  const int64_t rejectable = every_layer ? std::min(count, state_.max_reject_) : 0;
  std::vector<int32_t> recent = state_.history_;
  recent.insert(recent.end(), tokens.end() - std::min(count, rejectable + state_.config_.ngram),
                tokens.end());
  state_.EndChange(state_.position_ + count, std::move(recent), rejectable);
  completed_ = true;
}

void LiveState::Rollback(int64_t count) {
  DemandWhole();
  if (count < 0 || count > rejectable_) {
    Refuse(
        "cannot take back {} tokens, but only up to {}: they must be of the latest feed, with all "
        "its logits, and within the sequence's max_reject of {}",
        count, rejectable_, max_reject_);
  }
  EndChange(position_ - count, {recent_.begin(), recent_.end() - count}, rejectable_ - count);
}

void LiveState::Reset() {
  EndChange(0, {});
  first_context_row_ = 0;
}

void LiveState::Upload(const Caches& caches, const Piece& piece, Bytes bytes) {
  const std::scoped_lock lock(turn_);
  for (const std::span<uint8_t> run : caches.Locate(piece)) {
    backend_.Upload(bytes.first(run.size()), run.data());
    bytes = bytes.subspan(run.size());
  }
}

std::vector<uint8_t> LiveState::Copy(const Caches& caches, const Piece& piece) const {
  std::vector<uint8_t> copy;
  copy.reserve(piece.bytes());
  Read(caches, piece, [&](Bytes bytes) { copy.insert(copy.end(), bytes.begin(), bytes.end()); });
  return copy;
}

void LiveState::EndChange(int64_t position, std::vector<int32_t> recent, int64_t rejectable) {
  history_.assign(recent.end() - std::min(position, config_.ngram - 1), recent.end());
  recent_ = std::move(recent);
  position_ = position;
  while (!held_pages_.empty() && held_pages_.back().end > position) held_pages_.pop_back();
  rejectable_ = rejectable;
  whole_ = true;
}

void LiveState::DemandWhole() const {
  if (!whole_) Refuse("the back end failed midway; reset or restore the sequence first");
}

void LiveState::Read(const Piece& piece, const std::function<void(Bytes)>& sink) const {
  Read(*caches_, piece, sink);
}

void LiveState::Read(const Caches& caches, const Piece& piece,
                     const std::function<void(Bytes)>& sink) const {
  DemandWhole();
  if (piece.kind == PieceKind::kTokens) return sink(BytesOf(history_));
  constexpr size_t kSlabBytes = size_t{1} << 18;
  std::vector<uint8_t> slab;
  for (const std::span<uint8_t> run : caches.Locate(piece)) {
    for (size_t done = 0; done < run.size(); done += kSlabBytes) {
      slab.resize(std::min(kSlabBytes, run.size() - done));
      {
        const std::scoped_lock lock(turn_);
        backend_.Download(run.data() + done, slab);
      }
      sink(slab);
    }
  }
}

State LiveState::Read() const {
  State state{position_, {}};
  for (const Piece& piece : StatePieces(config_, position_))
    state.pieces.push_back(Copy(*caches_, piece));
  state.draft_rows = ReadDraftRows();
  return state;
}

std::vector<uint8_t> LiveState::ReadDraftRows() const {
  std::vector<uint8_t> rows;
  for (const Piece& piece : DraftPieces(config_, position_, context_rows()))
    std::ranges::copy(Copy(*draft_caches_, piece), std::back_inserter(rows));
  return rows;
}

void LiveState::WriteDraftRows(Bytes rows) {
  const int64_t count = DraftRowCount(config_, position_, std::ssize(rows));
  rejectable_ = 0;
  first_context_row_ = position_;
  for (const Piece& piece : DraftPieces(config_, position_, count)) {
    Upload(*draft_caches_, piece, rows.first(piece.bytes()));
    rows = rows.subspan(piece.bytes());
  }
  first_context_row_ = position_ - count;
}

void LiveState::Write(const State& state) {
  // A state may come from the same text model with a draft head.
  const Bytes rows = config_.has_draft() ? Bytes(state.draft_rows) : Bytes();
  DraftRowCount(config_, std::max<int64_t>(state.position, 0), std::ssize(rows));
  Write(state.position, ViewPieces(state));
  WriteDraftRows(rows);
}

void LiveState::Write(int64_t position, std::span<const StoredPiece> parts, int64_t kept_pages) {
  std::vector<int32_t> history;
  int64_t total_bytes = 0;
  for (const Piece& piece :
       StatePieces(config_, kept_pages > 0 ? held_pages_.at(kept_pages - 1).end : 0))
    total_bytes += piece.grows() ? piece.bytes() : 0;
  for (const auto& [piece, bytes] : parts) {
    LOCKSTEP_ASSERT(piece.bytes() == std::ssize(bytes));
    total_bytes += piece.bytes();
    if (piece.kind == PieceKind::kTokens) history = TokensOf(bytes);
  }
  LOCKSTEP_ASSERT(total_bytes == StateBytes(config_, position));
  if (!history.empty()) CheckBlock(config_, position - std::ssize(history), history);
  Commit(position);

  whole_ = false;
  held_pages_.resize(kept_pages);
  for (const auto& [piece, bytes] : parts) {
    if (piece.kind != PieceKind::kTokens) Upload(*caches_, piece, bytes);
  }
  EndChange(position, std::move(history));
  first_context_row_ = position;
}

void LiveState::Write(int64_t position, std::span<const Bytes> pieces) {
  CheckState(config_, position, pieces);
  std::vector<StoredPiece> parts;
  for (const Piece& piece : StatePieces(config_, position)) {
    parts.push_back({piece, pieces[parts.size()]});
  }
  Write(position, parts);
}

}  // namespace lockstep
