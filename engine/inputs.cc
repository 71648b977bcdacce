#include "base/error.h"
#include "engine/forward.h"

namespace lockstep {
namespace {

// `list` gives it for each segment.
template <typename List>
void UploadJoined(const Pass& pass, const List& list, const op::IdsOut& to) {
  std::vector<int32_t> joined;
  for (const Segment& segment : pass.segments) {
    const std::span<const int32_t> part = list(segment);
    joined.insert(joined.end(), part.begin(), part.end());
  }
  LOCKSTEP_ASSERT(std::ssize(joined) <= to.count);
  pass.backend.Upload(BytesOf(joined), to.data);
}

// The tables are far too large for a device, so their rows are looked up on the host. `to` has a
// row for each token of the segment.
void UploadEngramRows(const Pass& pass, int64_t layer, const Segment& segment, int64_t from,
                      const op::Out& to) {
  constexpr int64_t kRowsPerUpload = 64;
  const int64_t engram = pass.config.layers[layer].engram;
  const Matrix& table = pass.weights.layers[layer].engram.table;
  const BlockPlan& plan = segment.plan;
  std::vector<float> values;
  for (int64_t first = from; first < plan.length; first += kRowsPerUpload) {
    const int64_t end = std::min(first + kRowsPerUpload, plan.length);
    values.resize((end - first) * to.width);
    float* next = values.data();
    for (int64_t i = first; i < end; ++i) {
      std::vector<int32_t> rows =
          pass.model.engram.TableRows(engram, segment.tokens.first(plan.lookback + i + 1));
      for (const int32_t row : rows) {
        table.ReadRow(row, std::span(next, table.cols));
        next += table.cols;
      }
      if (segment.tap != nullptr)
        segment.tap->See({Stage::kEngramRows, layer, plan.start + i}, rows);
    }
    pass.backend.Upload(BytesOf(values), to[first]);
  }
}

}  // namespace

void UploadInputs(const Pass& pass) {
  Workspace& w = pass.workspace;
  w.Fit(pass.length(), pass.logit_rows(), std::ssize(pass.segments));
  UploadJoined(
      pass, [](const Segment& s) { return s.tokens.subspan(s.plan.lookback, s.plan.length); },
      w.tokens);
  const auto upload = [&](std::vector<int32_t> BlockPlan::*list, const op::IdsOut& to) {
    UploadJoined(
        pass, [&](const Segment& s) { return std::span(s.plan.*list); }, to);
  };
  upload(&BlockPlan::history_slots, w.history_slots);
  upload(&BlockPlan::positions, w.positions);
  upload(&BlockPlan::window_begin, w.window_begin);
  upload(&BlockPlan::window_end, w.window_end);
  upload(&BlockPlan::ring_slots, w.ring_slots);
  if (pass.config.has_draft()) upload(&BlockPlan::context_slots, w.context_slots);
  for (size_t i = 0; i < w.sources.size(); ++i) {
    const auto upload_of_source = [&](std::vector<int32_t> SourcePlan::*list,
                                      const op::IdsOut& to) {
      UploadJoined(
          pass, [&](const Segment& s) { return std::span(s.plan.sources[i].*list); }, to);
    };
    upload_of_source(&SourcePlan::visible, w.sources[i].visible);
    upload_of_source(&SourcePlan::open_slots, w.sources[i].open_slots);
    upload_of_source(&SourcePlan::members, w.sources[i].members);
    upload_of_source(&SourcePlan::rows, w.sources[i].rows);
    upload_of_source(&SourcePlan::row_positions, w.sources[i].row_positions);
  }
  for (const int64_t layer : pass.config.engram_layers) {
    op::Out rows = w.engram_rows[pass.config.layers[layer].engram];
    int64_t from = pass.first_plan().layers[layer].first_input;
    for (const Segment& segment : pass.segments) {
      UploadEngramRows(pass, layer, segment, std::exchange(from, 0), rows);
      rows = rows.From(segment.plan.length);
    }
  }
}

}  // namespace lockstep
