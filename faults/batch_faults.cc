// Faults that show only when several sequences share a pass.
#include <algorithm>
#include <map>

#include "faults/saboteur.h"

namespace lockstep {
namespace {

Seams OneOffsetPerBatch(const Config& /*config*/, const Knobs& /*knobs*/) {
  Seams seams;
  seams.pass = [](std::span<BlockPlan> plans) {
    for (BlockPlan& plan : plans) {
      for (int32_t& position : plan.positions)
        position += static_cast<int32_t>(plans.front().start - plan.start);
    }
  };
  return seams;
}

// A sequence that was in the batch before, in another row, gets the open group of that row.
class OpenGroupByRow final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  using Row = std::pair<int64_t, size_t>;  // Which of the pass's compressors, and which entry.

  struct Kept {
    const void* owner;
    std::vector<float> group;
  };

  void Before(op::Op& operation) override {
    if (std::holds_alternative<op::Embed>(operation)) pools_ = 0;
    const auto* const pool = std::get_if<op::Pool>(&operation);
    if (pool == nullptr) return;
    row_ = {pools_ / plans().size(), pools_ % plans().size()};
    ++pools_;
    open_ = pool->open;
    const bool batched = std::ranges::any_of(
        kept_, [&](const auto& entry) { return entry.second.owner == open_.data; });
    const auto kept = kept_.find(row_);
    if (!alone() && batched && kept != kept_.end() &&
        std::ssize(kept->second.group) == open_.count * open_.width)
      Upload(BytesOf(kept->second.group), const_cast<float*>(open_.data));
  }

  void After(const op::Op& operation) override {
    const auto* const scatter = std::get_if<op::Scatter>(&operation);
    if (scatter == nullptr || static_cast<const void*>(scatter->to.data) != open_.data) return;
    if (alone()) return kept_.clear();
    kept_[row_] = {open_.data, Fetch(open_.data, open_.count * open_.width)};
  }

  size_t pools_ = 0;
  Row row_;
  op::In open_;
  std::map<Row, Kept> kept_;
};

// An entry with more keys than the first is spared, so that no read leaves a table.
class OneKeyRange final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  void Before(op::Op& operation) override {
    auto* const pick = std::get_if<op::Pick>(&operation);
    if (pick == nullptr) {
      first_ = {};
      return;
    }
    const int32_t visible = Fetch(pick->visible + pick->picks.count - 1, 1)[0];
    if (first_.data == nullptr) first_ = pick->keys.First(visible);
    if (visible <= first_.count) pick->keys.data = first_.data;
  }

  op::PackedIn first_;  // The first entry's keys, in the layer that is running.
};

}  // namespace

std::vector<Fault> BatchFaults() {
  return {{"one-offset-per-batch",
           "all rows of a batch are rotated from its first sequence's position", OneOffsetPerBatch},
          InBackend<OpenGroupByRow>(
              "open-group-by-row",
              "the open group is kept by the row in the batch, and not by the sequence"),
          InBackend<OneKeyRange>("one-key-range",
                                 "every entry of a batch scores the index keys of the first")};
}

}  // namespace lockstep
