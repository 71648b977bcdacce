#include "model/state.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "model/random.h"

namespace lockstep {
namespace {

// Sixteen random e2m1 codes, none of them -0.
uint64_t RandomNibbles(Random& random) {
  constexpr uint64_t kMagnitudes = 0x7777777777777777;
  const uint64_t bits = random.Bits();
  return bits & (kMagnitudes | ((bits & kMagnitudes) + kMagnitudes));
}

// Codes are drawn directly: quantising a million rows would take too long.
void PlantFourBitRow(Quantiser q, int64_t width, Random& random, uint8_t* row) {
  const int64_t code_bytes = CodeBytes(q, width);
  for (int64_t i = 0; i < code_bytes; i += 8) {
    const uint64_t codes = RandomNibbles(random);
    std::memcpy(row + i, &codes, sizeof(codes));
  }
  for (int64_t i = code_bytes; i < PackedBytes(q, width); ++i) {
    row[i] = ScaleCode(q, 1 + static_cast<float>(random.Below(64)) / 32);
  }
}

void PlantRow(const Config& config, const Piece& piece, Random& random, uint8_t* row) {
  if (piece.kind == PieceKind::kTokens) {
    std::memcpy(row, random.Tokens(1, config.vocab).data(), sizeof(int32_t));
  } else if (piece.grows()) {
    PlantFourBitRow(*piece.quantiser, piece.width, random, row);
  } else {
    std::vector<float> values(piece.width);
    for (float& value : values) value = random.Bell();
    if (piece.quantiser) {
      PackRow(*piece.quantiser, values, row);
    } else {
      std::memcpy(row, values.data(), piece.row_bytes());
    }
  }
}

}  // namespace

std::vector<float> Piece::Values(const uint8_t* row) const {
  std::vector<float> values(width);
  if (quantiser) {
    UnpackRow(*quantiser, row, values);
  } else {
    std::memcpy(values.data(), row, row_bytes());
  }
  return values;
}

std::vector<Piece> StatePieces(const Config& config, int64_t position) {
  std::vector<Piece> pieces;
  const auto add_last = [&](PieceKind kind, int64_t layer, int64_t most, int64_t width,
                            std::optional<Quantiser> quantiser) {
    const int64_t rows = std::min(position, most);
    pieces.push_back({kind, layer, position - rows, rows, width, quantiser});
  };
  add_last(PieceKind::kTokens, kNone, config.ngram - 1, 1, std::nullopt);
  for (int64_t n = 0; n < config.layer_count(); ++n) {
    add_last(PieceKind::kWindow, n, config.window - 1, config.head_dim, Quantiser::kQ8);
    if (!config.layers[n].is_kv_source) continue;
    const int64_t ratio = config.layers[n].ratio;
    const int64_t rows = position / ratio;
    pieces.push_back({PieceKind::kCompressedRows, n, 0, rows, config.head_dim, Quantiser::kQ4c});
    pieces.push_back({PieceKind::kIndexKeys, n, 0, rows, config.index_dim, Quantiser::kQ4k});
    add_last(PieceKind::kOpenGroup, n, position % ratio, 2 * config.head_dim, std::nullopt);
  }
  return pieces;
}

int64_t StateBytes(const Config& config, int64_t position) {
  int64_t bytes = 0;
  for (const Piece& piece : StatePieces(config, position)) bytes += piece.bytes();
  return bytes;
}

std::vector<Piece> DraftPieces(const Config& config, int64_t position, int64_t most) {
  const int64_t rows = std::min({position, config.window, most});
  std::vector<Piece> pieces;
  pieces.reserve(config.draft.stages);
  for (int64_t s = 0; s < config.draft.stages; ++s)
    pieces.push_back(
        {PieceKind::kWindow, s, position - rows, rows, config.head_dim, Quantiser::kQ8});
  return pieces;
}

int64_t DraftBytes(const Config& config, int64_t position, int64_t most) {
  int64_t bytes = 0;
  for (const Piece& piece : DraftPieces(config, position, most)) bytes += piece.bytes();
  return bytes;
}

int64_t DraftRowCount(const Config& config, int64_t position, int64_t bytes) {
  const int64_t rows = bytes / std::max<int64_t>(DraftBytes(config, 1), 1);
  if (DraftBytes(config, position, rows) != bytes)
    Refuse("the draft head's rows do not have this model's shape at position {}", position);
  return rows;
}

std::string Name(PieceKind kind) {
  constexpr std::array kNames = {"token history", "window rows", "compressed rows", "index keys",
                                 "open group"};
  return kNames[static_cast<size_t>(kind)];
}

State PlantedState(const Config& config, int64_t position, uint64_t seed) {
  LOCKSTEP_ASSERT(position >= 0 && position <= config.max_context);
  State state{position, {}};
  for (const Piece& piece : StatePieces(config, position)) {
    Random random(seed, fmt::format("planted {} {}", piece.layer, static_cast<int>(piece.kind)));
    std::vector<uint8_t>& bytes = state.pieces.emplace_back(piece.bytes());
    for (int64_t i = 0; i < piece.rows; ++i) {
      PlantRow(config, piece, random, &bytes[i * piece.row_bytes()]);
    }
  }
  Random random(seed, "planted context rows");
  for (const Piece& piece : DraftPieces(config, position)) {
    for (int64_t i = 0; i < piece.rows; ++i) {
      state.draft_rows.resize(state.draft_rows.size() + piece.row_bytes());
      PlantRow(config, piece, random, &*(state.draft_rows.end() - piece.row_bytes()));
    }
  }
  return state;
}

void CheckState(const Config& config, int64_t position, std::span<const Bytes> pieces) {
  if (position < 0 || position > config.max_context) {
    Refuse("a state at position {} is outside the context of {}", position, config.max_context);
  }
  const std::vector<Piece> layout = StatePieces(config, position);
  if (!std::equal(layout.begin(), layout.end(), pieces.begin(), pieces.end(),
                  [](const Piece& a, Bytes b) { return a.bytes() == std::ssize(b); })) {
    Refuse("the state does not have this model's shape at position {}", position);
  }
  const std::vector<int32_t> tokens = TokensOf(pieces.front());
  if (!tokens.empty()) CheckBlock(config, layout.front().first, tokens);
}

std::vector<int32_t> TokensOf(Bytes piece) {
  std::vector<int32_t> tokens(piece.size() / sizeof(int32_t));
  std::copy(piece.begin(), piece.end(), WritableBytesOf(tokens).begin());
  return tokens;
}

std::vector<Bytes> ViewPieces(const State& state) {
  return {state.pieces.begin(), state.pieces.end()};
}

}  // namespace lockstep
