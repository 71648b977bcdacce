#include "harness/subject/work_counts.h"

#include <algorithm>

namespace lockstep {
namespace {

class CountingGraph final : public Graph {
 public:
  CountingGraph(std::unique_ptr<Graph> inner, const WorkCounts& each, WorkCounts& all)
      : inner_(std::move(inner)), each_(each), all_(all) {}

  void Launch() override {
    all_.operations += each_.operations;
    all_.weight_bytes += each_.weight_bytes;
    all_.product_macs += each_.product_macs;
    inner_->Launch();
  }

 private:
  std::unique_ptr<Graph> inner_;
  WorkCounts each_;
  WorkCounts& all_;
};

class CountingBackend final : public BackendWrapper {
 public:
  CountingBackend(std::unique_ptr<Backend> inner, std::shared_ptr<WorkCounts> work)
      : BackendWrapper(std::move(inner)), work_(std::move(work)) {}

  void Run(const op::Op& operation) override {
    ++work_->operations;
    if (const auto* product = std::get_if<op::Product>(&operation)) {
      Add(product->weight, product->y.count, 1);
    } else if (const auto* assign = std::get_if<op::AssignSlots>(&operation)) {
      experts_ = assign->bounds.count - 1;
    } else if (const auto* experts = std::get_if<op::ExpertProduct>(&operation)) {
      // Without reading the bounds, a shard's part of the slots is known only on average.
      const int64_t slots = experts->y.count * (experts->bounds.count - 1) / experts_;
      Add({Format::kFp4, experts->y.width, experts->x.width}, slots,
          std::min(slots, experts->bounds.count - 1));
    }
    BackendWrapper::Run(operation);
  }

  std::unique_ptr<Graph> Capture(const std::function<void()>& pass) override {
    const WorkCounts before = std::exchange(*work_, {});
    std::unique_ptr<Graph> graph;
    try {
      graph = inner().Capture(pass);
    } catch (...) {
      *work_ = before;
      throw;
    }
    const WorkCounts each = std::exchange(*work_, before);
    return graph ? std::make_unique<CountingGraph>(std::move(graph), each, *work_) : nullptr;
  }

 private:
  void Add(const Matrix& weight, int64_t rows, int64_t weights) {
    work_->product_macs += rows * weight.rows * weight.cols;
    work_->weight_bytes += weights * (weight.value_bytes() + weight.scale_bytes());
  }

  int64_t experts_ = 1;  // Of the layer that is running.
  std::shared_ptr<WorkCounts> work_;
};

// What a query sees reaches the operations in buffers, so it is taken from the plan.
void CountPlan(const Config& c, const BlockPlan& plan, WorkCounts& work) {
  work.tokens += plan.length;
  ++work.blocks;
  for (int64_t n = 0; n < c.layer_count(); ++n) {
    const LayerConfig& layer = c.layers[n];
    const int64_t most_keys =
        layer.uses_candidates ? c.candidate_blocks * c.candidate_block_size : kMaxContext;
    for (int64_t i = plan.layers[n].first_query; i < plan.length; ++i) {
      const int64_t visible = layer.ratio > 0 ? plan.sources[layer.kv_source].visible[i] : 0;
      const int64_t rows =
          plan.window_end[i] - plan.window_begin[i] + std::min(visible, c.index_topk);
      work.attention_macs += 2 * rows * c.heads * c.head_dim;
      if (layer.is_index_source)
        work.index_macs += std::min(visible, most_keys) * c.index_heads * c.index_dim;
    }
  }
}

}  // namespace

Counts WorkCounts::ByName() const {
  return {{"tokens", tokens},
          {"blocks", blocks},
          {"operations", operations},
          {"weight_bytes", weight_bytes},
          {"product_macs", product_macs},
          {"attention_macs", attention_macs},
          {"index_macs", index_macs}};
}

Seams Counting(Seams seams, const std::shared_ptr<WorkCounts>& work) {
  seams.planner = [inner = seams.planner, work](const Config& c, const BlockRequest& request) {
    BlockPlan plan = inner(c, request);
    CountPlan(c, plan, *work);
    return plan;
  };
  seams.backend = [inner = seams.backend, work](std::unique_ptr<Backend> backend) {
    return inner(std::make_unique<CountingBackend>(std::move(backend), work));
  };
  return seams;
}

}  // namespace lockstep
