// All that is needed to go on after some tokens, as plain data. It is the form in which the engine,
// the reference and snapshots exchange a sequence.
#ifndef LOCKSTEP_MODEL_STATE_H_
#define LOCKSTEP_MODEL_STATE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/quantiser.h"

namespace lockstep {

enum class PieceKind {
  kTokens,          // The last N - 1 tokens, as int32.
  kWindow,          // A layer's last W - 1 window rows, packed.
  kCompressedRows,  // All of a kv source's, packed.
  kIndexKeys,       // Likewise.
  kOpenGroup,       // For each position of a kv source's open group, v and then g, as float32.
};

// A run of rows, oldest first. `first` is a row number in compressed rows and index keys, and a
// position in the others.
struct Piece {
  PieceKind kind;
  int64_t layer;  // kNone for the tokens.
  int64_t first;
  int64_t rows;
  int64_t width;  // Values in a row.
  std::optional<Quantiser> quantiser;

  int64_t row_bytes() const { return quantiser ? PackedBytes(*quantiser, width) : 4 * width; }
  int64_t bytes() const { return rows * row_bytes(); }
  bool grows() const { return kind == PieceKind::kCompressedRows || kind == PieceKind::kIndexKeys; }
  // What one stored row stands for. A token comes as its bits.
  std::vector<float> Values(const uint8_t* row) const;
};

struct StoredPiece {
  Piece piece;
  Bytes bytes;
};

// The pieces of a state at `position`: the tokens, then layer by layer in the order of PieceKind.
std::vector<Piece> StatePieces(const Config& config, int64_t position);
int64_t StateBytes(const Config& config, int64_t position);

// The draft head's context rows at `position`: a piece for each stage, whose `layer` is the stage.
// There are `most` of them if that is less than W, as after a snapshot that had none.
std::vector<Piece> DraftPieces(const Config& config, int64_t position, int64_t most = kMaxContext);
int64_t DraftBytes(const Config& config, int64_t position, int64_t most = kMaxContext);
// How many positions `bytes` of context rows cover. Throws an InputError if they are not whole
// rows, or more than a state at `position` has.
int64_t DraftRowCount(const Config& config, int64_t position, int64_t bytes);

// "compressed rows".
std::string Name(PieceKind kind);

struct State {
  int64_t position = 0;
  std::vector<std::vector<uint8_t>> pieces;  // As StatePieces() describes them.
  // The pieces of DraftPieces(), end to end. Without them, only drafts are worse.
  std::vector<uint8_t> draft_rows{};

  // Whether both lead to the same logits, so the draft head's rows play no part.
  bool operator==(const State& other) const {
    return position == other.position && pieces == other.pieces;
  }
};

// A made-up state of plausible magnitudes, to reach a far position without feeding up to it.
// At position 0 it is the empty state.
State PlantedState(const Config& config, int64_t position, uint64_t seed);

// Throws an InputError unless `pieces` have the sizes of a state at `position`, and valid tokens.
void CheckState(const Config& config, int64_t position, std::span<const Bytes> pieces);
std::vector<Bytes> ViewPieces(const State& state);
// The content of the first piece.
std::vector<int32_t> TokensOf(Bytes piece);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_STATE_H_
