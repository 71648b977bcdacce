// Faults that change the operations that a back end runs, or its memory.
#include <algorithm>
#include <map>
#include <set>

#include "faults/saboteur.h"
#include "model/rotation.h"

namespace lockstep {
namespace {

// Beyond this many rows, equal scores overflow the selection's bucket.
constexpr int32_t kMostRowsInABucket = 8192;

class LateZeroing final : public Saboteur {
 public:
  using Saboteur::Saboteur;

  std::unique_ptr<Memory> Reserve(int64_t bytes) override {
    return std::make_unique<Watched>(Saboteur::Reserve(bytes), *this);
  }
  void Upload(Bytes host, void* to) override {
    to_clear_.erase(to);
    Saboteur::Upload(host, to);
  }

 private:
  class Watched final : public Memory {
   public:
    Watched(std::unique_ptr<Memory> inner, LateZeroing& owner)
        : inner_(std::move(inner)), owner_(owner) {}
    ~Watched() override { owner_.to_clear_.erase(inner_->data()); }
    uint8_t* data() const override { return inner_->data(); }
    void Commit(int64_t bytes) override {
      inner_->Commit(bytes);
      if (committed_ >= 0 && bytes > committed_)
        owner_.to_clear_[data()] = {data() + committed_, data() + bytes};
      committed_ = std::max(committed_, bytes);
    }

   private:
    std::unique_ptr<Memory> inner_;
    LateZeroing& owner_;
    int64_t committed_ = -1;
  };

  void After(const op::Op& operation) override {
    const auto* const scatter = std::get_if<op::Scatter>(&operation);
    if (const auto grown = to_clear_.extract(scatter == nullptr ? nullptr : scatter->to.data)) {
      Saboteur::Upload(std::vector<uint8_t>(grown.mapped().size()), grown.mapped().data());
    }
  }

  std::map<const void*, std::span<uint8_t>> to_clear_;  // By table.
};

class RingCommitFirst final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  // A layer unpacks its own new window rows without an index, and then the ring's with one.
  void Before(op::Op& operation) override {
    const auto* const unpack = std::get_if<op::Unpack>(&operation);
    if (unpack == nullptr || !alone()) return;
    if (unpack->index == nullptr) {
      fresh_ = unpack->from;
      return;
    }
    for (int64_t i = 0; i < fresh_.count; ++i) {
      const int32_t slot = plan().ring_slots[plan().length - fresh_.count + i];
      if (slot >= 0)
        Upload(Fetch(fresh_[i], fresh_.width), const_cast<uint8_t*>(unpack->from[slot]));
    }
  }

  op::PackedIn fresh_;
};

class StaleIndexOwner final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  // The keys to score are chosen when a row is written, so without one the last choice stands.
  void Before(op::Op& operation) override {
    if (const auto* const scatter = std::get_if<op::Scatter>(&operation)) {
      const std::vector<int32_t> rows = Fetch(scatter->index, scatter->from.count);
      if (std::ranges::max(rows) >= 0) written_.insert(scatter->to.data);
    }
    auto* const pick = std::get_if<op::Pick>(&operation);
    if (pick == nullptr || !alone()) return;
    // Another sequence's table may be gone, or too short.
    const bool known = plan().start == next_start_ || plan().start + plan().length == next_start_;
    if (written_.contains(pick->keys.data) || !known || owner_.count < pick->keys.count)
      owner_ = pick->keys;
    pick->keys = owner_;
    written_.clear();
    next_start_ = plan().start + plan().length;
  }

  std::set<const uint8_t*> written_;
  op::PackedIn owner_;
  int64_t next_start_ = 0;
};

class WrongRopeTable : public Saboteur {
 public:
  using Saboteur::Saboteur;

 protected:
  void Replace(op::Op& operation, bool compressed) {
    auto* const turns = std::get_if<op::Turns>(&operation);
    if (turns == nullptr) return;
    if (frequencies_.empty()) frequencies_ = Frequencies(config_, compressed);
    turns->frequencies = reinterpret_cast<const float*>(Share(BytesOf(frequencies_)));
  }

 private:
  std::vector<float> frequencies_;
};

class RopeTableInBlocks final : public WrongRopeTable {
 public:
  using WrongRopeTable::WrongRopeTable;

 private:
  void Before(op::Op& operation) override {
    if (plan().start > 0 && plan().length > 1) Replace(operation, false);
  }
};

class RopeOneTable final : public WrongRopeTable {
 public:
  using WrongRopeTable::WrongRopeTable;

 private:
  void Before(op::Op& operation) override {
    if (!config_.kv_sources.empty()) Replace(operation, true);
  }
};

class TopkBucket final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  void After(const op::Op& operation) override {
    const auto* const pick = std::get_if<op::Pick>(&operation);
    if (pick == nullptr || pick->mode == op::Pick::Candidates::kUse) return;
    for (int64_t i = 0; i < pick->picks.count; ++i) {
      // A margin of 0 is a tie at the cut: most often among all the rows that no head likes.

      if (Fetch(pick->visible + i, 1)[0] <= kMostRowsInABucket ||
          Fetch(pick->margins[i], 1)[0] != 0)
        continue;
      Upload(BytesOf(std::array<int32_t, 1>{kNone}), pick->picks[i] + pick->picks.width - 1);
    }
  }
};

class RouteScaleTwice final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  void Before(op::Op& operation) override {
    if (auto* const route = std::get_if<op::Route>(&operation)) route->scale *= route->scale;
  }
};

class MixTransposed final : public Saboteur {
 public:
  using Saboteur::Saboteur;

 private:
  void After(const op::Op& operation) override {
    const auto* const mix = std::get_if<op::Mix>(&operation);
    for (int64_t row = 0; mix != nullptr && row < mix->mixing.count; ++row) {
      const int64_t n = mix->copies;
      std::vector<float> matrix = Fetch(mix->mixing[row] + 2 * n, n * n);
      for (int64_t i = 0; i < n; ++i) {
        for (int64_t j = 0; j < i; ++j) std::swap(matrix[i * n + j], matrix[j * n + i]);
      }
      Upload(BytesOf(matrix), mix->mixing[row] + 2 * n);
    }
  }
};

}  // namespace

std::vector<Fault> BackendFaults() {
  return {
      InBackend<LateZeroing>("late-zeroing",
                             "new capacity is cleared after its first rows were written"),
      InBackend<RingCommitFirst>("ring-commit-first",
                                 "a block overwrites the ring before it attends to it"),
      InBackend<StaleIndexOwner>("stale-index-owner",
                                 "a step that closes no group scores another layer's keys"),
      InBackend<RopeTableInBlocks>(
          "rope-table-in-blocks",
          "blocks after the first use the window layers' frequencies throughout"),
      InBackend<RopeOneTable>("rope-one-table", "window-only layers use the YaRN frequencies too"),
      InBackend<TopkBucket>("topk-bucket",
                            "selection loses a row when thousands of scores are equal"),
      InBackend<RouteScaleTwice>("route-scale-twice", "routing weights are scaled twice"),
      InBackend<MixTransposed>("mix-transposed", "the matrix that mixes the copies is transposed"),
  };
}

}  // namespace lockstep
