#include "suites/mismatch.h"

#include <algorithm>
#include <cstring>

#include "golden/compare.h"
#include "model/error.h"
#include "model/units.h"

namespace lockstep {
namespace {

std::string DescribeRows(const Piece& piece, const uint8_t* got, const uint8_t* expected) {
  if (piece.kind == PieceKind::kTokens) {
    return fmt::format("token {}, expected {}", TokensOf({got, sizeof(int32_t)})[0],
                       TokensOf({expected, sizeof(int32_t)})[0]);
  }
  const std::vector<float> a = piece.Values(got);
  const std::vector<float> b = piece.Values(expected);
  const auto [x, y] = std::mismatch(a.begin(), a.end(), b.begin(), SameBits);
  if (x == a.end()) return "the same values under another scale";
  return fmt::format("element {} is {}, expected {}", x - a.begin(), Spell(*x), Spell(*y));
}

}  // namespace

std::optional<std::string> LogitMismatch(std::span<const float> got,
                                         std::span<const float> expected, int64_t first,
                                         int64_t vocab) {
  LOCKSTEP_ASSERT(got.size() == expected.size());
  const auto [x, y] = std::mismatch(got.begin(), got.end(), expected.begin(), SameBits);
  if (x == got.end()) return std::nullopt;
  const int64_t at = x - got.begin();
  return fmt::format("at position {}, logit {} is {}, expected {}", WithCommas(first + at / vocab),
                     at % vocab, Spell(*x), Spell(*y));
}

std::optional<std::string> StateMismatch(const Config& config, const State& got,
                                         const State& expected) {
  const std::vector<Piece> pieces = StatePieces(config, expected.position);
  if (got.position != expected.position || got.pieces.size() != pieces.size()) {
    return fmt::format("the state is at position {} with {} pieces, expected {} with {}",
                       got.position, got.pieces.size(), expected.position, pieces.size());
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::vector<uint8_t>& a = got.pieces[i];
    const std::vector<uint8_t>& b = expected.pieces[i];
    if (a == b) continue;
    const Piece& piece = pieces[i];
    std::string place =
        fmt::format("in the state after {} tokens, {}", WithCommas(got.position), Name(piece.kind));
    if (piece.layer != kNone) place += fmt::format(" of layer {}", piece.layer);
    if (a.size() != b.size())
      return fmt::format("{}: {} bytes, expected {}", place, a.size(), b.size());
    const int64_t row =
        (std::mismatch(a.begin(), a.end(), b.begin()).first - a.begin()) / piece.row_bytes();
    return fmt::format(
        "{}, {} {}: {}", place, piece.grows() ? "row" : "position", WithCommas(piece.first + row),
        DescribeRows(piece, &a[row * piece.row_bytes()], &b[row * piece.row_bytes()]));
  }
  return std::nullopt;
}

}  // namespace lockstep
