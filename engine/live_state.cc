#include "engine/live_state.h"

#include <algorithm>

#include "model/error.h"

namespace lockstep {

LiveState::LiveState(const Config& config, Backend& backend, std::mutex& turn)
    : config_(config), backend_(backend), turn_(turn) {
  const std::scoped_lock lock(turn_);
  caches_ = std::make_unique<Caches>(config, backend);
}

LiveState::~LiveState() {
  const std::scoped_lock lock(turn_);
  caches_.reset();
}

void LiveState::Commit(int64_t tokens) {
  const std::scoped_lock lock(turn_);
  caches_->Commit(tokens);
}

void LiveState::EndChange(int64_t position, std::vector<int32_t> history) {
  position_ = position;
  history_ = std::move(history);
  whole_ = true;
}

void LiveState::DemandWhole() const {
  if (!whole_) Refuse("an earlier feed failed midway; reset or restore the sequence first");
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
  for (const Piece& piece : StatePieces(config_, position_)) {
    std::vector<uint8_t>& copy = state.pieces.emplace_back();
    copy.reserve(piece.bytes());
    Read(piece, [&](Bytes bytes) { copy.insert(copy.end(), bytes.begin(), bytes.end()); });
  }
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

  const std::scoped_lock lock(turn_);
  BeginChange();
  for (auto [piece, rest] : parts) {
    if (piece.kind == PieceKind::kTokens) continue;
    for (const std::span<uint8_t> run : caches_->Locate(piece)) {
      backend_.Upload(rest.first(run.size()), run.data());
      rest = rest.subspan(run.size());
    }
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
