#include "model/presets.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "model/synth.h"
#include "model/token_classes.h"

namespace lockstep {
namespace {

// Part of a cached preset's folder name. It changes whenever a preset's bytes do.
constexpr int kPresetVersion = 2;

// Five layers, one of each kind: window only; a ratio-2 kv source, with engram; a ratio-1 kv source
// that makes candidates; an index source that uses them; and a layer that borrows picks.
// There is no draft head, which a dspark_block_size of 0 says.
constexpr std::string_view kToy = R"({
  "model_type": "deepseek_v41_text", "vocab_size": 384, "max_position_embeddings": 1048576,
  "hidden_size": 64, "num_hidden_layers": 5, "rms_norm_eps": 1e-20, "tie_word_embeddings": false,
  "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "qk_rope_head_dim": 16,
  "q_lora_rank": 32, "o_lora_rank": 32, "o_groups": 2, "attention_bias": false,
  "sliding_window": 128, "rope_theta": 10000, "compress_rope_theta": 160000,
  "rope_scaling": {"rope_type": "yarn", "factor": 16, "beta_fast": 32, "beta_slow": 1,
                   "original_max_position_embeddings": 65536},
  "compress_ratios": [0, 2, 1, 1, 1],
  "kv_source_layer_ids": [1, 2], "index_source_layer_ids": [1, 2, 3],
  "index_n_heads": 2, "index_head_dim": 32, "index_topk": 16,
  "candidate_source_layer_id": 2, "candidate_topk_blocks": 6, "candidate_block_size": 8,
  "n_routed_experts": 12, "n_shared_experts": 1, "num_experts_per_tok": 3,
  "moe_intermediate_size": 32, "hidden_act": "silu", "swiglu_limit": 10.0,
  "scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "norm_topk_prob": true,
  "routed_scaling_factor": 1.5, "hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6,
  "engram_layer_ids": [1], "engram_max_ngram_size": 4, "engram_vocab_size": 200,
  "engram_n_heads": 2, "engram_head_dim": 32, "engram_pad_token_id": 2,
  "attention_dropout": 0.0, "initializer_range": 0.02, "use_cache": true,
  "num_nextn_predict_layers": 0, "dspark_block_size": 0, "dspark_target_layer_ids": [],
  "dspark_markov_rank": 32, "dspark_n_routed_experts": 4, "dspark_num_experts_per_tok": 2})";

// The others are changes to toy. skeleton has the released model's kinds of layer in their order,
// and counts for which engines have kernels.
constexpr std::string_view kSkeleton = R"({
  "hidden_size": 128, "num_hidden_layers": 7, "compress_ratios": [0, 0, 2, 2, 1, 1, 1],
  "kv_source_layer_ids": [2, 4], "index_source_layer_ids": [2, 4, 5],
  "candidate_source_layer_id": 4, "engram_layer_ids": [1, 2],
  "num_attention_heads": 4, "n_routed_experts": 16, "num_experts_per_tok": 6})";

constexpr std::string_view kTall = R"({
  "num_hidden_layers": 40,
  "compress_ratios": [0, 0, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2,
                      1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1],
  "kv_source_layer_ids": [2, 8, 14, 20], "index_source_layer_ids": [2, 8, 14, 20, 24, 28, 32, 36],
  "candidate_source_layer_id": 20, "engram_layer_ids": [1, 14]})";

constexpr std::string_view kWide = R"({
  "vocab_size": 4096, "hidden_size": 5120, "num_hidden_layers": 4, "compress_ratios": [0, 2, 1, 1],
  "num_attention_heads": 64, "head_dim": 512, "qk_rope_head_dim": 64,
  "q_lora_rank": 1280, "o_lora_rank": 1024, "o_groups": 8,
  "index_n_heads": 32, "index_head_dim": 128, "index_topk": 512, "candidate_topk_blocks": 2048,
  "n_routed_experts": 32, "num_experts_per_tok": 6, "moe_intermediate_size": 2304,
  "engram_vocab_size": 2000, "engram_n_heads": 8, "engram_head_dim": 256})";

// The ratios go on with a 0 for each stage, as the released ones do.
constexpr std::string_view kToyDraft = R"({
  "num_nextn_predict_layers": 3, "dspark_block_size": 5, "dspark_target_layer_ids": [2, 3, 4],
  "dspark_markov_rank": 64, "compress_ratios": [0, 2, 1, 1, 1, 0, 0, 0]})";

}  // namespace

Json DraftHeadOfToy() { return Json::parse(kToyDraft); }

bool IsPreset(std::string_view name) {
  return std::find(kPresets.begin(), kPresets.end(), name) != kPresets.end();
}

Json PresetShape(std::string_view name) {
  if (!IsPreset(name))
    Refuse("'{}' is not a preset; there are {}", Excerpt(name), fmt::join(kPresets, ", "));
  Json shape = Json::parse(kToy);
  for (const auto& [preset, changes] :
       {std::pair{"skeleton", kSkeleton}, std::pair{"tall", kTall}, std::pair{"wide", kWide},
        std::pair{"toy-draft", kToyDraft}}) {
    if (name == preset) shape.update(Json::parse(changes));
  }
  return shape;
}

Json ReleasedShape() {
  Json shape = PresetShape("wide");
  shape.update(Json::parse(kTall));
  shape.update(Json::parse(R"({
    "vocab_size": 129280, "n_routed_experts": 384, "engram_vocab_size": 16000000,
    "engram_compressed_vocab_size": 99092, "engram_num_embeddings": [384006168, 384016682]})"));
  return shape;
}

Path ModelFolder(const std::string& model, const Path& cache, const Path& tokenizer) {
  std::error_code error;
  if (!IsPreset(model)) {
    if (std::filesystem::exists(model, error)) return model;
    Refuse("{}: neither a checkpoint folder nor one of the presets {}", model,
           fmt::join(kPresets, ", "));
  }
  Path folder = cache / "presets" / fmt::format("{}-{}", model, kPresetVersion);
  if (!tokenizer.empty())
    folder += "-" + Hex(Hasher().Add(BytesOf(ReadTokenizerText(tokenizer))).Finish());
  MakeOnce(folder, [&](const Path& draft) {
    if (model == "wide")
      fmt::print(stderr, "[preset] writing wide, 3 GB, to {}\n", folder.string());
    WriteSynthetic(PresetShape(model), kDefaultSeed, draft, {.tokenizer = tokenizer});
  });
  return folder;
}

}  // namespace lockstep
