// One sequence's state where the forward pass works on it, and the ways in and out.
#ifndef LOCKSTEP_ENGINE_LIVE_STATE_H_
#define LOCKSTEP_ENGINE_LIVE_STATE_H_

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/digest.h"
#include "engine/caches.h"
#include "engine/graphs.h"
#include "engine/plan.h"
#include "model/state.h"

namespace lockstep {

// A page of the prefix cache's store whose rows a state holds, and when its file was written.
struct HeldPage {
  Digest key;
  int64_t end;
  int64_t written_ns;
};

// It needs no weights. A change that throws leaves it as it was.
class LiveState {
 public:
  // `turn` guards the back end. All three must outlive the state.
  LiveState(const Config& config, Backend& backend, std::mutex& turn, int64_t max_reject = 0);
  LiveState(const LiveState&) = delete;
  LiveState& operator=(const LiveState&) = delete;
  ~LiveState();

  const Config& config() const { return config_; }
  const Caches& caches() const { return *caches_; }
  // The context rows, as the windows of the draft head's stages. Null without a draft head.
  const Caches* draft_caches() const { return draft_caches_.get(); }
  Graphs& graphs() { return graphs_; }
  int64_t position() const { return position_; }
  // The last N - 1 tokens.
  const std::vector<int32_t>& history() const { return history_; }
  int64_t max_reject() const { return max_reject_; }
  // How many of the last positions have context rows.
  int64_t context_rows() const;

  // The store notes here which pages it need not read again. They begin at position 0, and are
  // dropped when their rows may change.
  std::vector<HeldPage>& held_pages() const { return held_pages_; }

  // Throws an InputError during a change, and after one that the back end failed in.
  void DemandWhole() const;

  // Makes room for this many tokens.
  void Commit(int64_t tokens);

  // While one exists, a feed advances the caches by at most `count` tokens, and the state cannot
  // be read. Unless it is completed, its end puts the state back as it was.
  class Change {
   public:
    Change(LiveState& state, int64_t count);
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    // With `every_layer`, all layers have run on all the tokens, so the last ones may be rejected.
    void Complete(std::span<const int32_t> tokens, bool every_layer);

   private:
    struct Backup {
      const Caches& caches;
      Piece piece;
      std::vector<uint8_t> bytes;
    };

    LiveState& state_;
    std::vector<Backup> backups_;
    bool completed_ = false;
  };

  // Takes back the last tokens of the latest feed. No row is moved.
  void Rollback(int64_t count);
  void Reset();

  // `piece` is one of the state's, or some rows of one that grows. It arrives in slabs, so that
  // saving needs no second copy of a long state.
  void Read(const Piece& piece, const std::function<void(Bytes)>& sink) const;
  State Read() const;
  std::vector<uint8_t> ReadDraftRows() const;

  // Replaces the state. Together, `parts` must be all of one at `position`, but for the rows of the
  // first `kept_pages` held pages. The first two leave no context rows.
  void Write(int64_t position, std::span<const StoredPiece> parts, int64_t kept_pages = 0);
  void Write(int64_t position, std::span<const Bytes> pieces);
  void Write(const State& state);
  void WriteDraftRows(Bytes rows);

 private:
  // `recent` are the last tokens, of which `rejectable` may be taken back.
  void EndChange(int64_t position, std::vector<int32_t> recent, int64_t rejectable = 0);
  void Read(const Caches& caches, const Piece& piece, const std::function<void(Bytes)>& sink) const;
  void Upload(const Caches& caches, const Piece& piece, Bytes bytes);
  std::vector<uint8_t> Copy(const Caches& caches, const Piece& piece) const;

  const Config& config_;
  Backend& backend_;
  std::mutex& turn_;
  int64_t max_reject_;
  std::unique_ptr<Caches> caches_, draft_caches_;
  Graphs graphs_;
  int64_t position_ = 0;
  int64_t first_context_row_ = 0;
  int64_t rejectable_ = 0;
  std::vector<int32_t> recent_;  // The history, after those tokens that a rollback may bring back.
  std::vector<int32_t> history_;
  mutable std::vector<HeldPage> held_pages_;
  bool whole_ = true;  // False during a change, and if the back end itself failed in one.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_LIVE_STATE_H_
