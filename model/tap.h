// The stages of a token's computation that can be watched, named as traces name them.
#ifndef LOCKSTEP_MODEL_TAP_H_
#define LOCKSTEP_MODEL_TAP_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace lockstep {

// In order of computation. The last three belong to no layer.
enum class Stage {
  kStreamIn,
  kEngramRows,
  kEngramGate,
  kEngramOut,
  kAttnPre,
  kAttnPost,
  kAttnComb,
  kAttnIn,
  kQ,
  kWindowKv,
  kIndexK,
  kCandidateBlocks,
  kCandidateMargin,
  kIndexIds,
  kIndexMargin,
  kIndexCut,
  kCompressedKv,
  kAttnHeads,
  kAttnOut,
  kFfnPre,
  kFfnPost,
  kFfnComb,
  kMoeIn,
  kExpertIds,
  kExpertWeights,
  kExpertMargin,
  kMoeOut,
  kFinalStream,
  kFinalHidden,
  kLogits,
};

// What the first axis of a stage's dataset counts.
enum class Axis {
  kAll,     // Every position.
  kNarrow,  // The positions in /positions_narrow.
  kWide,    // The positions in /positions_wide.
  kRows,    // Compressed rows.
};

struct StageInfo {
  std::string_view name;
  Axis axis;
};

inline constexpr std::array<StageInfo, 30> kStages = {{
    {"stream_in", Axis::kWide},
    {"engram_rows", Axis::kAll},
    {"engram_gate", Axis::kNarrow},
    {"engram_out", Axis::kWide},
    {"hc_attn_pre", Axis::kNarrow},
    {"hc_attn_post", Axis::kNarrow},
    {"hc_attn_comb", Axis::kNarrow},
    {"attn_in", Axis::kNarrow},
    {"q", Axis::kWide},
    {"window_kv", Axis::kNarrow},
    {"index_k", Axis::kRows},
    {"candidate_blocks", Axis::kAll},
    {"candidate_margin", Axis::kAll},
    {"index_ids", Axis::kAll},
    {"index_margin", Axis::kAll},
    {"index_cut", Axis::kAll},
    {"compressed_kv", Axis::kRows},
    {"attn_heads", Axis::kWide},
    {"attn_out", Axis::kNarrow},
    {"hc_ffn_pre", Axis::kNarrow},
    {"hc_ffn_post", Axis::kNarrow},
    {"hc_ffn_comb", Axis::kNarrow},
    {"moe_in", Axis::kNarrow},
    {"expert_ids", Axis::kAll},
    {"expert_weights", Axis::kAll},
    {"expert_margin", Axis::kAll},
    {"moe_out", Axis::kNarrow},
    {"final/stream", Axis::kWide},
    {"final/hidden", Axis::kNarrow},
    {"logits", Axis::kAll},
}};
static_assert(kStages.size() == static_cast<size_t>(Stage::kLogits) + 1);

constexpr const StageInfo& Info(Stage stage) { return kStages[static_cast<size_t>(stage)]; }

// The sizes of one position's values.
std::vector<int64_t> StageShape(const Config& config, Stage stage);

struct Site {
  Stage stage;
  int64_t layer;  // kNone after the last.
  int64_t index;  // The position or, for Axis::kRows, the compressed row.
};

// Sees each stage as it is computed. The engine hands over copies. The reference, in published
// numerics, goes on with what the tap leaves in `values`, so a stage can be given a foreign input.
class Tap {
 public:
  virtual ~Tap() = default;
  virtual void See(const Site& site, std::span<float> values) = 0;
  virtual void See(const Site& site, std::span<int32_t> values) = 0;
  // From the reference only, before it chooses experts, or candidates and picks: the scores, -inf
  // where one is not eligible. For rows, also the largest sum of absolute head terms among them.
  virtual void SeeScores(std::span<const float> /*scores*/, float /*magnitude*/) {}
};

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TAP_H_
