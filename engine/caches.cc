#include "engine/caches.h"

#include <algorithm>

namespace lockstep {

Caches::Caches(const Config& config, Backend& backend, int64_t max_reject) {
  for (const Piece& piece : StatePieces(config, config.max_context)) {
    if (piece.kind == PieceKind::kTokens) continue;
    const int64_t ratio = config.layers[piece.layer].ratio;
    const int64_t ring_rows = piece.kind == PieceKind::kWindow      ? config.window
                              : piece.kind == PieceKind::kOpenGroup ? ratio
                                                                    : 0;
    const int64_t rows = ring_rows > 0 ? ring_rows + max_reject : piece.rows;
    Owned& table = tables_[{piece.layer, piece.kind}];
    table.memory = backend.Reserve(rows * piece.row_bytes());
    table.rows = {table.memory->data(), rows, piece.row_bytes(), piece.row_bytes()};
    table.tokens_per_row = ring_rows > 0 ? 0 : ratio;
  }
}

void Caches::Commit(int64_t tokens) {
  for (auto& [key, table] : tables_) {
    const int64_t rows =
        table.tokens_per_row == 0 ? table.rows.count : tokens / table.tokens_per_row;
    table.memory->Commit(rows * table.rows.stride);
    table.committed_bytes = std::max(table.committed_bytes, rows * table.rows.stride);
  }
}

int64_t Caches::CommittedBytes(PieceKind kind) const {
  int64_t bytes = 0;
  for (const auto& [key, table] : tables_) bytes += key.second == kind ? table.committed_bytes : 0;
  return bytes;
}

std::array<std::span<uint8_t>, 2> Caches::Locate(const Piece& piece) const {
  if (piece.rows == 0) return {};
  const op::PackedOut table = Table(piece.layer, piece.kind);
  const int64_t slot = piece.first % table.count;
  const int64_t before_wrap = std::min(piece.rows, table.count - slot);
  return {std::span(table[slot], before_wrap * table.stride),
          std::span(table[0], (piece.rows - before_wrap) * table.stride)};
}

}  // namespace lockstep
