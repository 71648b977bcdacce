// One sequence's state where the forward pass works on it, and the ways in and out.
#ifndef LOCKSTEP_ENGINE_LIVE_STATE_H_
#define LOCKSTEP_ENGINE_LIVE_STATE_H_

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/caches.h"
#include "engine/graphs.h"
#include "model/state.h"

namespace lockstep {

// It needs no weights. A change that throws leaves it as it was.
class LiveState {
 public:
  // `turn` guards the back end. All three must outlive the state.
  LiveState(const Config& config, Backend& backend, std::mutex& turn);
  LiveState(const LiveState&) = delete;
  LiveState& operator=(const LiveState&) = delete;
  ~LiveState();

  const Config& config() const { return config_; }
  const Caches& caches() const { return *caches_; }
  Graphs& graphs() { return graphs_; }
  int64_t position() const { return position_; }
  // The last N - 1 tokens.
  const std::vector<int32_t>& history() const { return history_; }

  // Makes room for this many tokens.
  void Commit(int64_t tokens);

  struct Reached {
    int64_t position;
    std::vector<int32_t> history;
  };
  // Runs `feed`, which advances the caches by at most `count` tokens. If that throws, for lack of
  // memory or from a tap, the state is put back as it was.
  void Advance(int64_t count, const std::function<Reached()>& feed);
  void Reset() { EndChange(0, {}); }

  // `piece` is one of the state's, or some rows of one that grows. It arrives in slabs, so that
  // saving needs no second copy of a long state.
  void Read(const Piece& piece, const std::function<void(Bytes)>& sink) const;
  State Read() const;

  // Replaces the state. Together, `parts` must be all of one at `position`.
  void Write(int64_t position, std::span<const StoredPiece> parts);
  void Write(int64_t position, std::span<const Bytes> pieces);
  void Write(const State& state) { Write(state.position, ViewPieces(state)); }

 private:
  void EndChange(int64_t position, std::vector<int32_t> history);
  void DemandWhole() const;
  void Upload(const Piece& piece, Bytes bytes);
  std::vector<uint8_t> Copy(const Piece& piece) const;

  const Config& config_;
  Backend& backend_;
  std::mutex& turn_;
  std::unique_ptr<Caches> caches_;
  Graphs graphs_;
  int64_t position_ = 0;
  std::vector<int32_t> history_;
  bool whole_ = true;  // False only if the back end itself failed in the middle of a change.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_LIVE_STATE_H_
