#include "model/synth_config.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "model/engram.h"
#include "model/quantiser.h"

namespace lockstep {
namespace {

constexpr int64_t kBosToken = 0;
constexpr int64_t kEosToken = 1;
constexpr int64_t kPadToken = 2;
// A vocabulary that is too small for these gives its last two tokens instead.
constexpr int64_t kReleasedImageToken = 129264;
constexpr int64_t kReleasedNoiseToken = 128799;

// A tower of no layers is how the format says that there is none. Engines still validate the other
// sizes, and may allocate by them, so they are small.
constexpr std::string_view kNoVisionTower = R"({
  "model_type": "deepseek_v41_vision", "num_hidden_layers": 0, "hidden_size": 64,
  "num_attention_heads": 1, "intermediate_size": 64, "patch_size": 14, "rope_theta": 10000,
  "downsample_ratio": 3, "max_image_tokens": 1024, "min_pixels": 295936, "max_wh_ratio": null})";

// Keys of `text_config` that the flat file has under the same name, unless kFlatNames renames them.
constexpr auto kFlatKeys = std::to_array<std::string_view>(
    {"vocab_size", "head_dim", "q_lora_rank", "o_lora_rank", "o_groups", "n_routed_experts",
     "n_shared_experts", "swiglu_limit", "rope_theta", "compress_rope_theta", "compress_ratios"});
constexpr auto kFlatPrefixes =
    std::to_array<std::string_view>({"index_", "candidate_", "hc_", "engram_", "dspark_"});

struct FlatName {
  std::string_view nested, flat;
};

constexpr auto kFlatNames = std::to_array<FlatName>({
    {"hidden_size", "dim"},
    {"moe_intermediate_size", "moe_inter_dim"},
    {"num_hidden_layers", "n_layers"},
    {"num_attention_heads", "n_heads"},
    {"qk_rope_head_dim", "rope_head_dim"},
    {"sliding_window", "window_size"},
    {"rms_norm_eps", "norm_eps"},
    {"num_experts_per_tok", "n_activated_experts"},
    {"scoring_func", "score_func"},
    {"routed_scaling_factor", "route_scale"},
    {"kv_source_layer_ids", "kv_source_layers"},
    {"index_source_layer_ids", "index_source_layers"},
    {"candidate_source_layer_id", "candidate_source_layer"},
    {"engram_pad_token_id", "engram_pad_id"},
    {"num_nextn_predict_layers", "n_mtp_layers"},
    {"dspark_num_experts_per_tok", "dspark_n_activated_experts"},
});

// Of the keys of `rope_scaling`.
constexpr auto kFlatYarnNames = std::to_array<FlatName>({
    {"factor", "rope_factor"},
    {"original_max_position_embeddings", "original_seq_len"},
    {"beta_fast", "beta_fast"},
    {"beta_slow", "beta_slow"},
});

// Returns an empty name for a key of `text_config` that the flat file leaves out.
std::string_view FlatNameOf(std::string_view key) {
  const auto* const renamed = std::ranges::find(kFlatNames, key, &FlatName::nested);
  if (renamed != kFlatNames.end()) return renamed->flat;
  const auto begins_key = [key](std::string_view prefix) { return key.starts_with(prefix); };
  const bool kept =
      std::ranges::count(kFlatKeys, key) > 0 || std::ranges::any_of(kFlatPrefixes, begins_key);
  return kept ? key : "";
}

}  // namespace

Json ConfigJson(Json shape) {
  const int64_t vocab =
      Field(shape, "the shape", "text_config")["vocab_size"].Integer(kPadToken + 1, kMaxVocab);
  shape["dspark_noise_token_id"] = std::min(kReleasedNoiseToken, vocab - 2);
  return {{"architectures", {"DeepseekV41ForCausalLM"}},
          {"model_type", "deepseek_v41"},
          {"dtype", "bfloat16"},
          {"transformers_version", "5.6.0"},
          {"bos_token_id", kBosToken},
          {"eos_token_id", kEosToken},
          {"pad_token_id", kPadToken},
          {"image_token_id", std::min(kReleasedImageToken, vocab - 1)},
          {"quantization_config",
           {{"quant_method", "fp8"},
            {"activation_scheme", "dynamic"},
            {"weight_block_size", {kGroup, kGroup}},
            {"scale_fmt", "ue8m0"},
            {"expert_dtype", "fp4"}}},
          {"text_config", shape},
          {"vision_config", Json::parse(kNoVisionTower)}};
}

Json InferenceConfigJson(const Json& config_json) {
  const Json quantisation = config_json.value("quantization_config", Json::object());
  Json flat = {{"dtype", quantisation.value("quant_method", "bf16")},
               {"expert_dtype", quantisation.value("expert_dtype", Json())},
               {"image_token_id", config_json.at("image_token_id")}};
  const Json& text = config_json.at("text_config");
  for (const auto& member : text.items()) {
    const std::string name(FlatNameOf(member.key()));
    if (!name.empty()) flat[name] = member.value();
  }
  // A shape may leave out the betas and, if it has no kv source, all of `rope_scaling`.
  const Json yarn = text.value("rope_scaling", Json());
  for (const FlatName& name : kFlatYarnNames) {
    if (yarn.contains(name.nested)) flat[name.flat] = yarn[name.nested];
  }
  return flat;
}

Json TokenizerConfigJson(const Config& config, std::span<const std::string> spellings) {
  return {{"tokenizer_class", "PreTrainedTokenizerFast"},
          {"bos_token", spellings[kBosToken]},
          {"eos_token", spellings[kEosToken]},
          {"pad_token", spellings[kPadToken]},
          {"add_bos_token", false},
          {"add_eos_token", false},
          {"clean_up_tokenization_spaces", false},
          {"model_max_length", config.max_context}};
}

Json EngramJson(const Config& config, std::span<const int32_t> classes) {
  Json json = {{"layer_ids", config.engram_layers},
               {"max_ngram_size", config.ngram},
               {"n_heads", config.engram_heads},
               {"compressed_vocab_size", config.engram_classes},
               {"pad_token_id", config.engram_pad_token},
               {"pad_id", classes[config.engram_pad_token]},
               {"num_embeddings", config.engram_table_rows},
               {"token_map", std::vector(classes.begin(), classes.end())}};
  json["multipliers"] = json["offsets"] = json["primes"] = Json::array();
  for (const EngramLayer& layer : EngramLayers(config)) {
    json["multipliers"].push_back(layer.multipliers);
    json["offsets"].push_back(layer.offsets);
    Json by_length;
    for (auto at = layer.primes.begin(); at != layer.primes.end(); at += config.engram_heads) {
      by_length.push_back(std::vector<int64_t>(at, at + config.engram_heads));
    }
    json["primes"].push_back(by_length);
  }
  return json;
}

}  // namespace lockstep
