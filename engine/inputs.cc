#include "base/error.h"
#include "engine/forward.h"

namespace lockstep {
namespace {

void UploadList(Backend& backend, std::span<const int32_t> list, const op::IdsOut& to) {
  LOCKSTEP_ASSERT(std::ssize(list) <= to.count);
  backend.Upload(BytesOf(list), to.data);
}

// The tables are far too large for a device, so their rows are looked up on the host.
void UploadEngramRows(const Block& block, int64_t layer, std::span<const int32_t> tokens) {
  constexpr int64_t kRowsPerUpload = 64;
  const int64_t engram = block.model.config.layers[layer].engram;
  const Matrix& table = block.model.weights.layers[layer].engram.table;
  const op::Out& to = block.workspace.engram_rows[engram];
  const BlockPlan& plan = block.plan;
  std::vector<float> values;
  for (int64_t first = plan.layers[layer].first_input; first < plan.length;
       first += kRowsPerUpload) {
    const int64_t end = std::min(first + kRowsPerUpload, plan.length);
    values.resize((end - first) * to.width);
    float* next = values.data();
    for (int64_t i = first; i < end; ++i) {
      std::vector<int32_t> rows =
          block.model.engram.TableRows(engram, tokens.first(plan.lookback + i + 1));
      for (const int32_t row : rows) {
        table.ReadRow(row, std::span(next, table.cols));
        next += table.cols;
      }
      if (block.tap != nullptr) block.tap->See({Stage::kEngramRows, layer, plan.start + i}, rows);
    }
    block.backend.Upload(BytesOf(values), to[first]);
  }
}

}  // namespace

void UploadInputs(const Block& block, std::span<const int32_t> tokens) {
  const BlockPlan& plan = block.plan;
  Workspace& w = block.workspace;
  LOCKSTEP_ASSERT(std::ssize(tokens) == plan.lookback + plan.length);
  w.Fit(plan.length, plan.length - plan.first_logit);
  UploadList(block.backend, tokens.last(plan.length), w.tokens);
  UploadList(block.backend, plan.history_slots, w.history_slots);
  UploadList(block.backend, plan.positions, w.positions);
  UploadList(block.backend, plan.window_begin, w.window_begin);
  UploadList(block.backend, plan.window_end, w.window_end);
  UploadList(block.backend, plan.ring_slots, w.ring_slots);
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    UploadList(block.backend, plan.sources[i].visible, w.sources[i].visible);
    UploadList(block.backend, plan.sources[i].open_slots, w.sources[i].open_slots);
    UploadList(block.backend, plan.sources[i].members, w.sources[i].members);
    UploadList(block.backend, plan.sources[i].rows, w.sources[i].rows);
    UploadList(block.backend, plan.sources[i].row_positions, w.sources[i].row_positions);
  }
  for (const int64_t layer : block.model.config.engram_layers)
    UploadEngramRows(block, layer, tokens);
}

}  // namespace lockstep
