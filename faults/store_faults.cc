// Faults in snapshots and in the prefix cache.
#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "faults/faults.h"

namespace lockstep {
namespace {

constexpr int64_t kHitMultiple = 16384;

template <typename Broken, typename... Settings>
Fault InStore(std::string_view name, std::string_view what, Settings... settings) {
  return {name, what, [settings...](const Config& /*config*/, const Knobs& /*knobs*/) {
            Seams seams;
            seams.store = [settings...](std::unique_ptr<Store> inner) {
              return std::make_unique<Broken>(std::move(inner), settings...);
            };
            return seams;
          }};
}

// As if the pieces of this kind had not been restored: they hold what they held `before`.
void LeaveStale(PieceKind kind, const State& before, LiveState& state) {
  State now = state.Read();
  const std::vector<Piece> pieces = StatePieces(state.config(), now.position);
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].kind != kind) continue;
    now.pieces[i] = before.pieces[i];
    now.pieces[i].resize(pieces[i].bytes());
  }
  state.Write(now);
}

class LacksAPiece final : public StoreWrapper {
 public:
  LacksAPiece(std::unique_ptr<Store> inner, PieceKind kind)
      : StoreWrapper(std::move(inner)), kind_(kind) {}

  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    const State before = state.Read();
    StoreWrapper::Restore(path, owner, state);
    LeaveStale(kind_, before, state);
  }

 private:
  PieceKind kind_;
};

class LacksDraftRows final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    StoreWrapper::Restore(path, owner, state);
    state.WriteDraftRows({});
  }
};

class RewindByCounter final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) override {
    const State before = state.Read();
    const PrefixMatch match = StoreWrapper::Resume(request, most, state);
    if (match.lcp < match.old && match.base < before.position)
      LeaveStale(PieceKind::kWindow, before, state);
    return match;
  }
};

class TiedToTheShape final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  int64_t Save(const Path& path, const SnapshotOwner& owner, const LiveState& state) override {
    return StoreWrapper::Save(path, {{}, owner.revision, owner.draft_fingerprint}, state);
  }
  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    StoreWrapper::Restore(path, {{}, owner.revision, owner.draft_fingerprint}, state);
  }
  PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) override {
    return StoreWrapper::Resume(ByShape(request, state), most, state);
  }
  void KeepAnchor(const PrefixRequest& request, const LiveState& state) override {
    StoreWrapper::KeepAnchor(ByShape(request, state), state);
  }
  void KeepPrompt(const PrefixRequest& request, const LiveState& state) override {
    StoreWrapper::KeepPrompt(ByShape(request, state), state);
  }

 private:
  static PrefixRequest ByShape(const PrefixRequest& request, const LiveState& state) {
    const std::array size = {StateBytes(state.config(), state.config().max_context)};
    return {{Hasher().Add(BytesOf(size)).Finish(), request.owner.revision,
             request.owner.draft_fingerprint},
            request.prompt,
            request.log};
  }
};

class RestoreBeforeCheck final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    try {
      StoreWrapper::Restore(path, owner, state);
    } catch (const InputError&) {
      // By now the file's first pieces would lie over the live ones.
      const MappedFile file(path);
      Bytes rest =
          file.bytes().subspan(std::min<size_t>(file.bytes().size(), kSnapshotHeaderBytes));
      State now = state.Read();
      for (std::vector<uint8_t>& piece : std::span(now.pieces).first(2)) {
        const Bytes read = rest.first(std::min(rest.size(), piece.size()));
        std::ranges::copy(read, piece.begin());
        rest = rest.subspan(read.size());
      }
      state.Write(now);
      throw;
    }
  }
};

class NeverHits final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) override {
    return StoreWrapper::Resume(request, most / kHitMultiple * kHitMultiple, state);
  }
};

// The file is the true one, then zeros up to the size of a full context, then the true one's size.
class CapacitySized final : public StoreWrapper {
 public:
  using StoreWrapper::StoreWrapper;

  int64_t Save(const Path& path, const SnapshotOwner& owner, const LiveState& state) override {
    const std::array size = {StoreWrapper::Save(path, owner, state)};
    resize_file(path, std::max(size[0], StateBytes(state.config(), state.config().max_context)));
    std::ofstream(path, std::ios::app)
        .write(reinterpret_cast<const char*>(size.data()), sizeof(size));
    return static_cast<int64_t>(file_size(path));
  }

  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    const MappedFile file(path);
    std::array<size_t, 1> size{};
    std::ranges::copy(file.bytes().last(sizeof(size)), WritableBytesOf(size).begin());
    const Path unpadded = path.string() + ".unpadded";
    OverwrittenFile(unpadded).Write({file.bytes().first(std::min(size[0], file.bytes().size()))});
    StoreWrapper::Restore(unpadded, owner, state);
  }
};

}  // namespace

std::vector<Fault> StoreFaults() {
  return {
      InStore<LacksAPiece>("snapshot-lacks-ring", "window rows are not restored",
                           PieceKind::kWindow),
      InStore<LacksAPiece>("snapshot-lacks-compressed-rows", "compressed rows are not restored",
                           PieceKind::kCompressedRows),
      InStore<LacksAPiece>("snapshot-lacks-index-keys", "index keys are not restored",
                           PieceKind::kIndexKeys),
      InStore<LacksAPiece>("snapshot-lacks-open-group",
                           "the first half of an open pair is not restored", PieceKind::kOpenGroup),
      InStore<LacksAPiece>("snapshot-lacks-token-history",
                           "the tokens that n-grams reach are not restored", PieceKind::kTokens),
      InStore<LacksDraftRows>("snapshot-lacks-draft-rows",
                              "the draft head's context rows are not restored"),
      InStore<RewindByCounter>("rewind-by-counter",
                               "a partial hit goes back but keeps the later ring"),
      InStore<TiedToTheShape>("foreign-snapshot", "a snapshot of other weights is accepted"),
      InStore<RestoreBeforeCheck>(
          "restore-before-check",
          "a damaged snapshot is refused only after it has overwritten the state"),
      InStore<NeverHits>("never-hits", "hits are rounded down to a multiple of 16,384"),
      InStore<CapacitySized>("capacity-sized-snapshot",
                             "a snapshot is as large as the whole capacity"),
  };
}

}  // namespace lockstep
