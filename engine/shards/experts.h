// All routed experts, wherever they are. Each slot's row comes back by itself, and the rows are
// added afterwards in order of expert, so no layout changes a bit.
#ifndef LOCKSTEP_ENGINE_SHARDS_EXPERTS_H_
#define LOCKSTEP_ENGINE_SHARDS_EXPERTS_H_

#include <optional>
#include <vector>

#include "base/socket.h"
#include "engine/knobs.h"
#include "engine/shards/messages.h"
#include "engine/shards/shard.h"

namespace lockstep {

// The processes of this job: 1, unless it runs under mpirun.
int64_t RanksOf(const Knobs& knobs);

class Experts {
 public:
  // With as many shards as ranks, each rank has one. Otherwise all are in this process.
  Experts(const Checkpoint& checkpoint, const Knobs& knobs, Backend& backend);
  // All in this process, as those of the draft head are.
  Experts(const Config& config, const Weights& weights, Backend& backend);

  // Then Run() reads the bounds back, and cannot be captured.
  bool sharded() const { return starts_.size() > 2; }
  // Fills `routed`.
  void Run(int64_t layer, const ExpertBuffers& buffers);

 private:
  void OpenRanks(const Checkpoint& checkpoint, const Knobs& knobs);
  // Returns a rank's refusal, if any.
  std::string RunOnRanks(int64_t layer, const ExpertBuffers& buffers,
                         const std::vector<int64_t>& slots);
  // The rank's reply, or nothing after noting its refusal.
  std::optional<std::string> Reply(int rank, std::string& refusal) const;
  std::vector<std::string> AskAll(const std::function<std::string(int rank)>& message) const;
  int ranks() const { return static_cast<int>(starts_.size()) - 1; }

  Backend& backend_;
  std::vector<int64_t> starts_;
  std::vector<Shard> own_;
  bool on_ranks_ = false;
  std::unique_ptr<Link> link_;
  // It closes first, which tells the other ranks to leave the link too. Also if an exchange breaks
  // off.
  std::optional<Socket> relay_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SHARDS_EXPERTS_H_
