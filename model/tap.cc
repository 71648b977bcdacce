#include "model/tap.h"

namespace lockstep {

std::vector<int64_t> StageShape(const Config& config, Stage stage) {
  switch (stage) {
    case Stage::kStreamIn:
    case Stage::kEngramOut:
    case Stage::kFinalStream:
      return {config.copies, config.hidden};
    case Stage::kEngramRows:
      return {config.engram_columns()};
    case Stage::kEngramGate:
    case Stage::kAttnPre:
    case Stage::kAttnPost:
    case Stage::kFfnPre:
    case Stage::kFfnPost:
      return {config.copies};
    case Stage::kAttnComb:
    case Stage::kFfnComb:
      return {config.copies, config.copies};
    case Stage::kAttnIn:
    case Stage::kAttnOut:
    case Stage::kMoeIn:
    case Stage::kMoeOut:
    case Stage::kFinalHidden:
      return {config.hidden};
    case Stage::kQ:
    case Stage::kAttnHeads:
      return {config.heads, config.head_dim};
    case Stage::kWindowKv:
    case Stage::kCompressedKv:
      return {config.head_dim};
    case Stage::kIndexK:
      return {config.index_dim};
    case Stage::kCandidateBlocks:
      return {config.candidate_blocks};
    case Stage::kIndexIds:
      return {config.index_topk};
    case Stage::kExpertIds:
    case Stage::kExpertWeights:
      return {config.experts_per_token};
    case Stage::kLogits:
      return {config.vocab};
    case Stage::kCandidateMargin:
    case Stage::kIndexMargin:
    case Stage::kIndexCut:
    case Stage::kExpertMargin:
      break;
  }
  return {};
}

}  // namespace lockstep
