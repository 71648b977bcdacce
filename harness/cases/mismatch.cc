#include "harness/cases/mismatch.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "golden/compare.h"

namespace lockstep {
namespace {

void NameElement(bool integer, std::span<const float> got, std::span<const float> expected,
                 Location& location) {
  const auto same = [&](float a, float b) {
    return integer ? std::bit_cast<int32_t>(a) == std::bit_cast<int32_t>(b) : SameBits(a, b);
  };
  const auto spell = [&](float x) {
    return integer ? std::to_string(std::bit_cast<int32_t>(x)) : Spell(x);
  };
  const auto [x, y] = std::ranges::mismatch(got, expected, same);
  if (x == got.end()) return;
  location.element = x - got.begin();
  location.got = spell(*x);
  location.expected = spell(*y);
}

Mismatch PieceMismatch(const Config& config, const Piece& piece, Bytes got, Bytes expected) {
  const std::string tensor = "the state's " + Name(piece.kind);
  if (got.size() != expected.size()) {
    return CountMismatch("bytes of " + tensor, std::ssize(got), WithCommas(std::ssize(expected)));
  }
  const int64_t row = (std::ranges::mismatch(got, expected).in1 - got.begin()) / piece.row_bytes();
  const int64_t at = row * piece.row_bytes();
  Location location{tensor,
                    piece.first + row,
                    piece.layer,
                    -1,
                    -1,
                    "the same values under another scale",
                    "the same scale",
                    ""};
  if (piece.grows()) {
    location.row = row;
    location.position = (row + 1) * config.layers[piece.layer].ratio - 1;
  }
  const bool tokens = piece.kind == PieceKind::kTokens;
  NameElement(tokens, piece.Values(&got[at]), piece.Values(&expected[at]), location);
  return {location, tokens                             ? Stage::kStreamIn
                    : piece.kind == PieceKind::kWindow ? Stage::kWindowKv
                                                       : Stage::kIndexK};
}

// Of the rows of every layer that were made near the location's position.
void MapRows(const Config& config, const State& got, const State& expected, Location& location) {
  DifferenceMap map;
  const std::vector<Piece> pieces = StatePieces(config, expected.position);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    if (piece.kind == PieceKind::kTokens || got.pieces[i].size() != expected.pieces[i].size())
      continue;
    for (int64_t row = 0; row < piece.rows; ++row) {
      const int64_t position =
          piece.grows() ? (row + 1) * config.layers[piece.layer].ratio - 1 : piece.first + row;
      if (std::abs(position - location.position) > DifferenceMap::kReach) continue;
      const int64_t at = row * piece.row_bytes();
      map.Add(position, piece.layer, false, piece.Values(&got.pieces[i][at]),
              piece.Values(&expected.pieces[i][at]));
    }
  }
  map.AddTo(location);
}

std::optional<Mismatch> DraftRowsMismatch(const Config& config, const State& got,
                                          const State& expected) {
  if (got.draft_rows == expected.draft_rows) return std::nullopt;
  const auto count = [&](const State& state) {
    return DraftRowCount(config, state.position, std::ssize(state.draft_rows));
  };
  if (count(got) != count(expected))
    return CountMismatch("the draft head's context rows in the state", count(got),
                         WithCommas(count(expected)));
  const std::vector<Piece> pieces = DraftPieces(config, expected.position, count(expected));
  const int64_t bytes = pieces.front().bytes();
  const int64_t stage =
      (std::ranges::mismatch(got.draft_rows, expected.draft_rows).in1 - got.draft_rows.begin()) /
      bytes;
  Mismatch mismatch =
      PieceMismatch(config, pieces[stage], Bytes(got.draft_rows).subspan(stage * bytes, bytes),
                    Bytes(expected.draft_rows).subspan(stage * bytes, bytes));
  mismatch.location.tensor = fmt::format("the state's context rows of draft stage {}", stage);
  mismatch.location.layer = kNone;
  mismatch.stage = Stage::kLogits;
  return mismatch;
}

}  // namespace

bool Mismatch::IsBefore(const Mismatch& other) const {
  const auto moment = [](const Mismatch& m) {
    return std::tuple(m.location.position, m.stage >= Stage::kFinalStream, m.location.layer,
                      m.stage);
  };
  return moment(*this) < moment(other);
}

void DifferenceMap::Add(int64_t position, int64_t layer, bool integer, std::span<const float> got,
                        std::span<const float> expected) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  double& size = sizes_[{position, layer}];
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::bit_cast<uint32_t>(got[i]) == std::bit_cast<uint32_t>(expected[i])) continue;
    const double apart = integer ? 1 : std::abs(double{got[i]} - expected[i]);
    size = std::max(
        {size, std::isfinite(apart) ? apart : kLargest, double{std::numeric_limits<float>::min()}});
  }
}

void DifferenceMap::AddTo(Location& location) const {
  for (const auto& [place, size] : sizes_) {
    if (std::abs(place.first - location.position) <= kReach)
      location.differences.push_back({place.first, place.second, size});
  }
}

int64_t PositionOf(const Config& config, const Site& site) {
  return Info(site.stage).axis == Axis::kRows
             ? (site.index + 1) * config.layers[site.layer].ratio - 1
             : site.index;
}

std::optional<Mismatch> StageMismatch(const Config& config, const Site& site, bool integer,
                                      std::span<const float> got, std::span<const float> expected) {
  LOCKSTEP_ASSERT(got.size() == expected.size());
  Location location;
  NameElement(integer, got, expected, location);
  if (location.element < 0) return std::nullopt;
  location.tensor = Info(site.stage).name;
  location.layer = site.layer;
  location.position = PositionOf(config, site);
  if (Info(site.stage).axis != Axis::kRows) return Mismatch{location, site.stage};
  location.row = site.index;

  return Mismatch{location, Stage::kIndexK};  // A row and its key are made together.
}

std::optional<Mismatch> LogitMismatch(const Config& config, std::span<const float> got,
                                      std::span<const float> expected, int64_t first) {
  LOCKSTEP_ASSERT(got.size() == expected.size());
  const int64_t vocab = config.vocab;
  for (int64_t at = 0; at < std::ssize(got); at += vocab) {
    auto mismatch = StageMismatch(config, {Stage::kLogits, kNone, first + at / vocab}, false,
                                  got.subspan(at, vocab), expected.subspan(at, vocab));
    if (!mismatch) continue;
    DifferenceMap map;
    const int64_t reach = DifferenceMap::kReach * vocab;
    for (int64_t near = std::max<int64_t>(at - reach, 0);
         near < std::min<int64_t>(at + reach, std::ssize(got)); near += vocab) {
      map.Add(first + near / vocab, kNone, false, got.subspan(near, vocab),
              expected.subspan(near, vocab));
    }
    map.AddTo(mismatch->location);
    return mismatch;
  }
  return std::nullopt;
}

std::optional<Mismatch> StateMismatch(const Config& config, const State& got,
                                      const State& expected) {
  const std::vector<Piece> pieces = StatePieces(config, expected.position);
  if (got.position != expected.position) {
    return CountMismatch("the state's position", got.position, WithCommas(expected.position));
  }
  if (got.pieces.size() != pieces.size()) {
    return CountMismatch("pieces of the state", std::ssize(got.pieces),
                         WithCommas(std::ssize(pieces)));
  }
  std::optional<Mismatch> first;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (got.pieces[i] == expected.pieces[i]) continue;
    const Mismatch mismatch = PieceMismatch(config, pieces[i], got.pieces[i], expected.pieces[i]);
    if (!first || mismatch.IsBefore(*first)) first = mismatch;
  }
  if (first && first->location.position >= 0) MapRows(config, got, expected, first->location);
  return first ? first : DraftRowsMismatch(config, got, expected);
}

std::optional<Mismatch> DraftMismatch(const Config& config, const Draft& got, const Draft& expected,
                                      int64_t position) {
  std::optional<Mismatch> mismatch = LogitMismatch(config, got.logits, expected.logits, position);
  if (mismatch) {
    mismatch->location.tensor = "the draft's logits";
    return mismatch;
  }
  Location location{"the draft's confidence"};
  NameElement(false, got.confidence, expected.confidence, location);
  if (location.element < 0) {
    const auto [token, right] = std::ranges::mismatch(got.tokens, expected.tokens);
    if (token == got.tokens.end()) return std::nullopt;
    location = {
        "the draft's guesses",  -1, -1, -1, token - got.tokens.begin(), std::to_string(*token),
        std::to_string(*right), ""};
  }
  location.position = position + location.element;
  return Mismatch{location, Stage::kLogits};
}

Mismatch CountMismatch(std::string what, int64_t got, std::string expected) {
  return {{std::move(what), -1, -1, -1, -1, WithCommas(got), std::move(expected), ""},
          Stage::kStreamIn};
}

}  // namespace lockstep
