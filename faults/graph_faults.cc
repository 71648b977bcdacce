// Faults of captured graphs.
#include <algorithm>
#include <map>

#include "faults/faults.h"

namespace lockstep {
namespace {

// Its graphs are lists of operations, which it may change as they are captured and replayed.
class Recorder : public BackendWrapper {
 public:
  using BackendWrapper::BackendWrapper;

  void Run(const op::Op& operation) final {
    captured_ ? captured_->push_back(operation) : inner().Run(operation);
  }

  std::unique_ptr<Graph> Capture(const std::function<void()>& pass) final {
    return std::make_unique<Replay>(Gathered(captured_, pass), Player());
  }

 protected:
  // For a graph that is captured now: what runs each of its operations.
  virtual std::function<void(op::Op)> Player() = 0;

  std::unique_ptr<Memory> Holding(Bytes bytes, int64_t room) {
    std::unique_ptr<Memory> memory = inner().Reserve(room);
    memory->Commit(room);
    inner().Upload(bytes, memory->data());
    return memory;
  }

  void RunWithVisible(op::Pick pick, const std::vector<int32_t>& visible) {
    const std::unique_ptr<Memory> frozen = Holding(BytesOf(visible), 4 * std::ssize(visible));
    pick.visible = reinterpret_cast<op::Index>(frozen->data());
    inner().Run(pick);
  }

 private:
  class Replay final : public Graph {
   public:
    Replay(std::vector<op::Op> operations, std::function<void(op::Op)> player)
        : operations_(std::move(operations)), player_(std::move(player)) {}
    void Launch() override { std::ranges::for_each(operations_, std::ref(player_)); }

   private:
    std::vector<op::Op> operations_;
    std::function<void(op::Op)> player_;
  };

  std::optional<std::vector<op::Op>> captured_;
};

// When a table grows, the graphs from before go on with a copy of it as it was.
class StaleAddress final : public Recorder {
 public:
  using Recorder::Recorder;

  std::unique_ptr<Memory> Reserve(int64_t bytes) override {
    return std::make_unique<Moving>(*this, bytes);
  }

 private:
  struct Left {
    int64_t moment;
    std::unique_ptr<Memory> copy;
  };

  class Moving final : public Memory {
   public:
    Moving(StaleAddress& backend, int64_t bytes)
        : backend_(backend), reserved_(bytes), inner_(backend.inner().Reserve(bytes)) {}
    ~Moving() override { backend_.left_.erase(data()); }

    uint8_t* data() const override { return inner_->data(); }
    void Commit(int64_t bytes) override {
      if (bytes > committed_ && committed_ > 0 && backend_.graphs_ > 0 &&
          !backend_.left_.contains(data())) {
        std::vector<uint8_t> held(committed_);
        backend_.Download(data(), held);
        backend_.left_[data()] = {backend_.graphs_, backend_.Holding(held, reserved_)};
      }
      committed_ = std::max(committed_, bytes);
      inner_->Commit(bytes);
    }

   private:
    StaleAddress& backend_;
    int64_t reserved_;
    int64_t committed_ = 0;
    std::unique_ptr<Memory> inner_;
  };

  std::function<void(op::Op)> Player() override {
    return [this, born = graphs_++](op::Op operation) {
      const auto follow = [&](auto& table) {
        const auto left = left_.find(table.data);
        if (left != left_.end() && born < left->second.moment)
          table.data = left->second.copy->data();
      };
      if (auto* scatter = std::get_if<op::Scatter>(&operation)) follow(scatter->to);
      if (auto* pick = std::get_if<op::Pick>(&operation)) follow(pick->keys);
      if (auto* attend = std::get_if<op::Attend>(&operation)) follow(attend->compressed);
      inner().Run(operation);
    };
  }

  int64_t graphs_ = 0;
  std::map<const uint8_t*, Left> left_;
};

// Where all rows fitted at capture, the graph never looks beyond as many as fit.
class FrozenLength final : public Recorder {
 public:
  using Recorder::Recorder;

 private:
  std::function<void(op::Op)> Player() override {
    return [this, fitted = std::map<op::Index, bool>()](op::Op operation) mutable {
      auto* const pick = std::get_if<op::Pick>(&operation);
      if (pick == nullptr) return inner().Run(operation);
      std::vector<int32_t> visible(pick->picks.count);
      Download(pick->visible, WritableBytesOf(visible));
      const auto most = static_cast<int32_t>(pick->picks.width);
      if (fitted.try_emplace(pick->visible, visible.back() <= most).first->second) {
        for (int32_t& rows : visible) rows = std::min(rows, most);
      }
      RunWithVisible(*pick, visible);
    };
  }
};

// The graph of a batch scores only as many rows as its longest sequence had at the capture, rounded
// up to a tile.
class FrozenRowWidth final : public Recorder {
 public:
  using Recorder::Recorder;

 private:
  // Picks that follow each other are those of one layer.
  struct Layer {
    int32_t width = 0;
    int64_t entries = 0;
  };

  std::function<void(op::Op)> Player() override {
    return [this, layers = std::vector<Layer>(), at = size_t{0}, launches = 0,
            picking = false](op::Op operation) mutable {
      constexpr int64_t kTile = 16;
      if (std::holds_alternative<op::Embed>(operation)) {
        ++launches;
        at = 0;
      }
      auto* const pick = std::get_if<op::Pick>(&operation);
      if (std::exchange(picking, pick != nullptr) && pick == nullptr) ++at;
      if (pick == nullptr) return inner().Run(operation);
      std::vector<int32_t> visible(pick->picks.count);
      Download(pick->visible, WritableBytesOf(visible));
      layers.resize(std::max(layers.size(), at + 1));
      Layer& layer = layers[at];
      if (launches == 1)
        layer = {std::max(layer.width, static_cast<int32_t>(RoundUp(visible.back(), kTile))),
                 layer.entries + 1};
      for (int32_t& rows : visible) rows = layer.entries > 1 ? std::min(rows, layer.width) : rows;
      RunWithVisible(*pick, visible);
    };
  }
};

template <typename Broken>
Seams Recording(const Config& /*config*/, const Knobs& /*knobs*/) {
  Seams seams;
  seams.backend = [](std::unique_ptr<Backend> inner) {
    return std::make_unique<Broken>(std::move(inner));
  };
  return seams;
}

}  // namespace

std::vector<Fault> GraphFaults() {
  return {{"stale-address", "growth moves a table that a captured graph still points to",
           Recording<StaleAddress>},
          {"graph-frozen-length", "a graph captured while all rows fit never looks beyond them",
           Recording<FrozenLength>},
          {"graph-row-width", "a batch's graph keeps the row width that it was captured with",
           Recording<FrozenRowWidth>}};
}

}  // namespace lockstep
