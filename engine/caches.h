// One sequence's rows in a back end's memory.
#ifndef LOCKSTEP_ENGINE_CACHES_H_
#define LOCKSTEP_ENGINE_CACHES_H_

#include <array>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "kernels/backend.h"
#include "model/state.h"

namespace lockstep {

// A table for each piece of the state but the tokens. Addresses are reserved for the longest
// context, so growing never moves a row. Nothing is ever cleared: a plan names only valid rows.
class Caches {
 public:
  // Rings and open groups get a spare slot for each token that may be rejected.
  Caches(const Config& config, Backend& backend, int64_t max_reject = 0);

  // Makes room for a sequence of this many tokens.
  void Commit(int64_t tokens);

  op::PackedOut Table(int64_t layer, PieceKind kind) const {
    return tables_.at({layer, kind}).rows;
  }

  // Of all tables of this kind.
  int64_t CommittedBytes(PieceKind kind) const;

  // Where the rows of `piece` lie, oldest first. Only a ring that wraps needs the second.
  std::array<std::span<uint8_t>, 2> Locate(const Piece& piece) const;

 private:
  struct Owned {
    std::unique_ptr<Memory> memory;
    op::PackedOut rows;
    int64_t tokens_per_row;  // 0 for a ring, which does not grow.
    int64_t committed_bytes = 0;
  };

  std::map<std::pair<int64_t, PieceKind>, Owned> tables_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_CACHES_H_
