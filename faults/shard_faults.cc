// Faults in how experts are shared out.
#include <algorithm>

#include "engine/shards/shard.h"
#include "faults/faults.h"

namespace lockstep {
namespace {

// It knows a shard's first expert by where its bounds lie among all.
class MisreadShards final : public BackendWrapper {
 public:
  MisreadShards(std::unique_ptr<Backend> inner, int64_t experts, int64_t shards, bool offset)
      : BackendWrapper(std::move(inner)), covered_(experts / shards * shards), offset_(offset) {}

  void Run(const op::Op& operation) override {
    if (const auto* assign = std::get_if<op::AssignSlots>(&operation))
      all_bounds_ = assign->bounds.data;
    const auto* product = std::get_if<op::ExpertProduct>(&operation);
    if (product == nullptr) return inner().Run(operation);
    op::ExpertProduct changed = *product;
    const int64_t first = changed.bounds.data - all_bounds_;
    if (offset_) {
      // Its local experts get the slots of the global ones of those numbers.
      changed.bounds.data = all_bounds_;
    } else {
      changed.bounds.count = std::clamp<int64_t>(covered_ - first + 1, 1, changed.bounds.count);
    }
    inner().Run(changed);
  }

 private:
  int64_t covered_;
  bool offset_;
  const int32_t* all_bounds_ = nullptr;
};

template <bool kOffset>
Seams Misreading(const Config& config, const Knobs& knobs) {
  Seams seams;
  seams.backend = [experts = config.experts,
                   shards = std::ssize(ShardStarts(knobs.shards, config.experts, 1)) -
                            1](std::unique_ptr<Backend> inner) {
    return std::make_unique<MisreadShards>(std::move(inner), experts, shards, kOffset);
  };
  return seams;
}

}  // namespace

std::vector<Fault> ShardFaults() {
  return {{"shard-offset", "a shard takes its experts' local numbers for the global ones",
           Misreading<true>},
          {"shard-remainder", "an uneven split loses the last experts", Misreading<false>}};
}

}  // namespace lockstep
