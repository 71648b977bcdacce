#include "engine/store.h"

#include <atomic>

#include "base/error.h"
#include "base/units.h"
#include "engine/store/folder.h"
#include "engine/store/keep.h"
#include "engine/store/lookup.h"

namespace lockstep {
namespace {

class FileStore final : public Store {
 public:
  explicit FileStore(Knobs knobs) : knobs_(std::move(knobs)) {}

  int64_t Save(const Path& path, const SnapshotOwner& owner, const LiveState& state) override {
    SnapshotWriter writer(path, owner, state.position(), state.context_rows() > 0);
    for (const Piece& piece : StatePieces(state.config(), state.position())) {
      state.Read(piece, [&](Bytes bytes) { writer.Write(bytes); });
    }
    writer.Write(DraftSection(owner, state.ReadDraftRows()));
    return writer.Commit();
  }

  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    const SnapshotReader reader(path, owner, state.config());
    state.Write(reader.position(), reader.pieces());
    state.WriteDraftRows(reader.draft_rows());
  }

  PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) override {
    try {
      const StoreFolder folder(knobs_);
      const std::scoped_lock guard(index_mutex_);
      index_.Refresh(folder);
      if (!opened_.exchange(true)) {
        request.log(fmt::format("[prefix-tmpfs] LOAD-DONE entries={} ram={} budget={} dir={}",
                                WithCommas(std::ssize(index_.listing().entries)),
                                LogSize(index_.bytes()), LogSize(folder.budget_bytes()),
                                Excerpt(folder.path().string(), 999)));
      }
      return LookUp(folder, index_, request, most, state);
    } catch (const InputError& error) {
      request.log(fmt::format("[prefix-tmpfs] LOAD-FAILED {}", error.what()));
      state.Reset();
      return {};
    }
  }

  void KeepAnchor(const PrefixRequest& request, const LiveState& state) override {
    Keep(request, EntryKind::kAnchor, state);
  }

  void KeepPrompt(const PrefixRequest& request, const LiveState& state) override {
    Keep(request, EntryKind::kPrompt, state);
  }

 private:
  void Keep(const PrefixRequest& request, EntryKind kind, const LiveState& state) {
    try {
      const double wait = request.hurried ? kHurriedLockWaitSeconds : kLockWaitSeconds;
      // A holder of the lock that is stuck is waited for once, until a save gets through again.
      if (KeepEntry(StoreFolder(knobs_), index_, index_mutex_, request, kind, state,
                    stuck_ ? 0 : wait))
        stuck_ = false;
    } catch (const InputError& error) {
      stuck_ = dynamic_cast<const StoreBusy*>(&error) != nullptr && (stuck_ || !request.hurried);
      request.log(fmt::format("[prefix-tmpfs] NOT-SAVED {}={} {}", Name(kind),
                              WithCommas(state.position()), error.what()));
    }
  }

  Knobs knobs_;
  std::mutex index_mutex_;
  StoreIndex index_;
  std::atomic<bool> opened_ = false;
  std::atomic<bool> stuck_ = false;
};

}  // namespace

std::unique_ptr<Store> MakeStore(const Knobs& knobs) { return std::make_unique<FileStore>(knobs); }

}  // namespace lockstep
