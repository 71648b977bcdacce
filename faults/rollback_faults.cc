// Faults in taking tokens back, and in drafts.
#include <algorithm>

#include "faults/faults.h"

namespace lockstep {
namespace {

// One piece of the state, as it is after a rollback and as it was before.
struct Undoing {
  const Config& config;
  Piece now, before;
  std::span<uint8_t> bytes;
  Bytes bytes_before;

  // Gives the row of `position` what that of `from` held, if both are there.
  void Take(int64_t position, int64_t from) const {
    if (position < now.first || position >= now.first + now.rows || from < before.first ||
        from >= before.first + before.rows)
      return;
    const int64_t size = now.row_bytes();
    std::ranges::copy(bytes_before.subspan((from - before.first) * size, size),
                      &bytes[(position - now.first) * size]);
  }
};

Fault NotUndone(std::string_view name, std::string_view what, PieceKind kind,
                void (*spoil)(const Undoing&)) {
  return {name, what, [=](const Config& config, const Knobs& /*knobs*/) {
            Seams seams;
            seams.rollback = [=, &config](LiveState& state, int64_t count) {
              const State before = state.Read();
              state.Rollback(count);
              State now = state.Read();
              const std::vector<Piece> pieces = StatePieces(config, now.position);
              const std::vector<Piece> pieces_before = StatePieces(config, before.position);
              for (size_t i = 0; i < pieces.size(); ++i) {
                if (pieces[i].kind == kind)
                  spoil({config, pieces[i], pieces_before[i], now.pieces[i], before.pieces[i]});
              }
              state.Write(now);
            };
            return seams;
          }};
}

void KeepRejectedRowsInRing(const Undoing& u) {
  for (int64_t p = u.now.first + u.now.rows; p < u.before.first + u.before.rows; ++p)
    u.Take(p - u.config.window, p);
}

// What the block's end did not keep open is gone.
void KeepOpenGroupOfBlockEnd(const Undoing& u) {
  std::ranges::fill(u.bytes, 0);
  for (int64_t i = 0; i < u.now.rows; ++i) u.Take(u.now.first + i, u.before.first + i);
}

void KeepRejectedHistory(const Undoing& u) {
  std::ranges::copy(u.bytes_before.last(u.bytes.size()), u.bytes.begin());
}

// In a ring of W slots, place i lies over the context row W positions before it.
Seams DraftsEnterRing(const Config& /*config*/, const Knobs& /*knobs*/) {
  Seams seams;
  seams.pass = [](std::span<BlockPlan> plans) {
    for (BlockPlan& plan : plans) {
      if (plan.draft)
        std::copy_n(plan.history_slots.begin(),
                    std::min(plan.history_slots.size(), plan.ring_slots.size()),
                    plan.ring_slots.begin());
    }
  };
  return seams;
}

}  // namespace

std::vector<Fault> RollbackFaults() {
  return {
      NotUndone("ring-not-undone", "rejected rows have overwritten the oldest of a full ring",
                PieceKind::kWindow, KeepRejectedRowsInRing),
      NotUndone("open-group-not-undone",
                "a rollback keeps the compressor's state of the block's end", PieceKind::kOpenGroup,
                KeepOpenGroupOfBlockEnd),
      NotUndone("history-not-undone", "rejected tokens stay in the n-gram history",
                PieceKind::kTokens, KeepRejectedHistory),
      {"drafts-enter-ring", "a draft's places are written over context rows that are still needed",
       DraftsEnterRing}};
}

}  // namespace lockstep
