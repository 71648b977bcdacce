#include "engine/live_state.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

LiveState::LiveState(const Config& config, Backend& backend, std::mutex& turn)
    : config_(config), backend_(backend), turn_(turn) {
  const std::scoped_lock lock(turn_);
  caches_ = std::make_unique<Caches>(config, backend);
}

LiveState::~LiveState() {
  const std::scoped_lock lock(turn_);
  graphs_ = {};
  caches_.reset();
}

void LiveState::Commit(int64_t tokens) {
  const std::scoped_lock lock(turn_);
  caches_->Commit(tokens);
}

void LiveState::Advance(int64_t count, const std::function<Reached()>& feed) {
  DemandWhole();
  // A feed overwrites only rings and open groups, and a single step only their spare slots.
  std::vector<std::pair<Piece, std::vector<uint8_t>>> backup;
  for (const Piece& piece : count == 1 ? std::vector<Piece>() : StatePieces(config_, position_)) {
    if (!piece.grows() && piece.kind != PieceKind::kTokens) backup.emplace_back(piece, Copy(piece));
  }
  whole_ = false;
  try {
    Reached reached = feed();
    EndChange(reached.position, std::move(reached.history));
  } catch (...) {
    for (const auto& [piece, bytes] : backup) Upload(piece, bytes);
    whole_ = true;
    throw;
  }
}

void LiveState::Upload(const Piece& piece, Bytes bytes) {
  const std::scoped_lock lock(turn_);
  for (const std::span<uint8_t> run : caches_->Locate(piece)) {
    backend_.Upload(bytes.first(run.size()), run.data());
    bytes = bytes.subspan(run.size());
  }
}

std::vector<uint8_t> LiveState::Copy(const Piece& piece) const {
  std::vector<uint8_t> copy;
  copy.reserve(piece.bytes());
  Read(piece, [&](Bytes bytes) { copy.insert(copy.end(), bytes.begin(), bytes.end()); });
  return copy;
}

void LiveState::EndChange(int64_t position, std::vector<int32_t> history) {
  position_ = position;
  history_ = std::move(history);
  whole_ = true;
}

void LiveState::DemandWhole() const {
  if (!whole_) Refuse("the back end failed midway; reset or restore the sequence first");
}

void LiveState::Read(const Piece& piece, const std::function<void(Bytes)>& sink) const {
  DemandWhole();
  if (piece.kind == PieceKind::kTokens) return sink(BytesOf(history_));
  constexpr size_t kSlabBytes = size_t{1} << 18;
  std::vector<uint8_t> slab;
  for (const std::span<uint8_t> run : caches_->Locate(piece)) {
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
  for (const Piece& piece : StatePieces(config_, position_)) state.pieces.push_back(Copy(piece));
  return state;
}

void LiveState::Write(int64_t position, std::span<const StoredPiece> parts) {
  std::vector<int32_t> history;
  int64_t total_bytes = 0;
  for (const auto& [piece, bytes] : parts) {
    LOCKSTEP_ASSERT(piece.bytes() == std::ssize(bytes));
    total_bytes += piece.bytes();
    if (piece.kind == PieceKind::kTokens) history = TokensOf(bytes);
  }
  LOCKSTEP_ASSERT(total_bytes == StateBytes(config_, position));
  if (!history.empty()) CheckBlock(config_, position - std::ssize(history), history);
  Commit(position);

  whole_ = false;
  for (const auto& [piece, bytes] : parts) {
    if (piece.kind != PieceKind::kTokens) Upload(piece, bytes);
  }
  EndChange(position, std::move(history));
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
