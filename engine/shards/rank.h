// A rank other than 0. It holds a shard for each engine that rank 0 has, and runs nothing else.
#ifndef LOCKSTEP_ENGINE_SHARDS_RANK_H_
#define LOCKSTEP_ENGINE_SHARDS_RANK_H_

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "engine/device_weights.h"
#include "engine/knobs.h"

namespace lockstep {

class Rank {
 public:
  // `knobs` are this process's. Those that decide the arithmetic come from rank 0.
  Rank(Knobs knobs, int rank, int ranks);
  ~Rank();

  // Calls `reply` once. Trouble after that is thrown, to end the job: rank 0 waits on the link.
  void Answer(int64_t engine, std::string_view message,
              const std::function<void(const std::string&)>& reply);
  void Forget(int64_t engine);

 private:
  class Guest;

  std::shared_ptr<const Checkpoint> Open(const Path& folder, int64_t first, int64_t end,
                                         const Knobs& knobs);

  // The largest shard so far stays on the device, as a check opens it again for each case.
  struct KeptShard {
    std::string identity;
    int64_t bytes = 0;
    std::shared_ptr<const Checkpoint> checkpoint;
    std::shared_ptr<DeviceWeights> weights;
  } kept_;
  Knobs knobs_;
  int rank_, ranks_;
  std::map<int64_t, std::unique_ptr<Guest>> guests_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SHARDS_RANK_H_
