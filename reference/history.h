// What the reference remembers: every row that it was given or has made. Nothing is overwritten.
#ifndef LOCKSTEP_REFERENCE_HISTORY_H_
#define LOCKSTEP_REFERENCE_HISTORY_H_

#include <cstring>
#include <vector>

#include "base/error.h"
#include "model/state.h"
#include "reference/blocks.h"

namespace lockstep::reference {

// One piece of the state, with all its past. Rows are numbered as in Piece.
template <typename Real>
class History {
 public:
  using Vec = std::vector<Real>;

  History(const Piece& piece, std::vector<uint8_t> given)
      : piece_(piece), stored_(std::move(given)) {
    MakeWhole();
  }

  int64_t first() const { return piece_.first; }
  int64_t end() const { return piece_.first + stored_rows() + std::ssize(unrounded_); }

  // Quantises the row, in published numerics.
  void Append(const Vec& row) {
    if constexpr (kPublished<Real>) {
      stored_.resize(stored_.size() + piece_.row_bytes());
      uint8_t* const bytes = &stored_[stored_.size() - piece_.row_bytes()];
      if (piece_.quantiser) {
        PackRow(*piece_.quantiser, row, bytes);
      } else {
        std::memcpy(bytes, row.data(), piece_.row_bytes());
      }
      MakeWhole();
    } else {
      unrounded_.push_back(row);
    }
  }

  Vec operator[](int64_t number) const {
    LOCKSTEP_ASSERT(number >= piece_.first && number < end());
    const int64_t i = number - piece_.first;
    if (i >= stored_rows()) return unrounded_[i - stored_rows()];
    return Widened<Real>(piece_.Values(&stored_[i * piece_.row_bytes()]));
  }

  // An index query, in the form of a key.
  History QueryOf(const Vec& query) const {
    History one(piece_, {});
    one.Append(query);
    return one;
  }

  // Its dot products with the index keys from `first` on.
  void IndexDots(const History& query, int64_t first, std::span<Real> dots) const {
    if constexpr (kPublished<Real>) {
      reference::IndexDots(query.whole_, whole_, first, dots);
    } else {
      const Vec q = query[0];
      for (int64_t i = 0; i < std::ssize(dots); ++i) dots[i] = Dot(q, (*this)[first + i]);
    }
  }

  // The stored form of the rows of `piece`.
  std::vector<uint8_t> Stored(const Piece& piece) const {
    LOCKSTEP_ASSERT(piece.first >= piece_.first &&
                    piece.first + piece.rows <= piece_.first + stored_rows());
    const auto begin = stored_.begin() + (piece.first - piece_.first) * piece_.row_bytes();
    return {begin, begin + piece.bytes()};
  }

  void ForgetFrom(int64_t number) {
    if (number >= end()) return;
    const int64_t rows = std::min(number - piece_.first, stored_rows());
    stored_.resize(rows * piece_.row_bytes());
    unrounded_.resize(number - piece_.first - rows);
    MakeWhole();
  }

 private:
  int64_t stored_rows() const { return std::ssize(stored_) / piece_.row_bytes(); }

  // Keeps the whole-number copy of index keys in step with `stored_`.
  void MakeWhole() {
    if (!kPublished<Real> || piece_.kind != PieceKind::kIndexKeys) return;
    const int64_t width = piece_.width;
    whole_.doubled.resize(width);
    whole_.scales.resize(width / kGroup);
    const int64_t done = std::ssize(whole_.scales[0]);
    for (auto& channel : whole_.doubled) channel.resize(stored_rows());
    for (auto& group : whole_.scales) group.resize(stored_rows());
    for (int64_t row = done; row < stored_rows(); ++row) {
      const uint8_t* const codes = &stored_[row * piece_.row_bytes()];
      for (int64_t i = 0; i < width; ++i) {
        whole_.doubled[i][row] = static_cast<int8_t>(2 * kE2m1[Nibble(codes, i)]);
      }
      for (int64_t g = 0; g < width / kGroup; ++g)
        whole_.scales[g][row] = kE8m0[codes[width / 2 + g]];
    }
  }

  Piece piece_;
  std::vector<uint8_t> stored_;  // The given rows and, in published numerics, all later ones.
  std::vector<Vec> unrounded_;   // The later ones in float numerics.
  WholeRows whole_;
};

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_HISTORY_H_
