#include "model/config_forms.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr std::string_view kWhatToGive =
    "lockstep reads the released checkpoint's own folder, so give that, or leave --model out and "
    "check your engine with --engine";

// Each setting with the one value that lockstep has. Null stands for leaving it out.
constexpr std::string_view kFixedSettings = R"({
  "num_key_value_heads": 1, "n_shared_experts": 1, "hidden_act": "silu",
  "scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "attention_bias": false,
  "tie_word_embeddings": false, "mlp_bias": false, "n_group": 1, "topk_group": 1,
  "first_k_dense_replace": 0, "moe_layer_freq": 1, "num_hash_layers": 0, "rope_interleave": true,
  "use_sliding_window": true, "use_qk_norm": false, "attention_factor": 1, "mscale": 0,
  "mscale_all_dim": 0, "logit_scale": 1, "logits_scaling": 1, "embedding_multiplier": 1,
  "residual_multiplier": 1, "attention_multiplier": null, "softmax_scale": null,
  "query_pre_attn_scalar": null, "attn_logit_softcapping": null, "final_logit_softcapping": null,
  "clip_qkv": null})";
constexpr std::string_view kFixedRopeSettings =
    R"({"attention_factor": 1, "mscale": 0, "mscale_all_dim": 0, "truncate": true})";
constexpr std::string_view kFixedQuantisation = R"({
  "quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32],
  "scale_fmt": "ue8m0", "expert_dtype": "fp4", "fmt": "e4m3"})";

void DemandFixed(const Field& parent, const Json& settings) {
  for (const auto& setting : settings.items()) {
    if (!parent.Has(setting.key()) || parent[setting.key()].json() == setting.value()) continue;
    parent[setting.key()].Reject(
        setting.value().is_null() ? "this setting is not supported"
                                  : fmt::format("only {} is supported", DumpJson(setting.value())));
  }
}

// Those that speak of the layers with compressed rows, or of the others. A group that is not split
// by kind of layer has YaRN for the first and the base of the others.
std::vector<Field> RopeGroups(const Field& text, const char* kind, bool with_unsplit) {
  std::vector<Field> groups;
  for (const char* const key : {"rope_scaling", "rope_parameters"}) {
    if (!text.Has(key)) continue;
    const Field group = text[key];
    if (group.Has(kind)) groups.push_back(group[kind]);
    for (const auto& member : group.Members()) {
      if (group.Has(kind) && member.first != "main" && member.first != "compress" &&
          member.first != "rope_type" && member.first != "rope_theta")
        group[member.first].Reject("beside main and compress, this setting is not supported");
    }
    if (with_unsplit && !group.Has("main") && !group.Has("compress")) groups.push_back(group);
  }
  return groups;
}

void CheckRopeGroup(const Field& group, const char* type) {
  const Json fixed = Json::parse(kFixedRopeSettings);
  DemandFixed(group, fixed);
  DemandFixed(group, {{"rope_type", type}, {"type", type}});
  constexpr std::array kRead = {
      "rope_type", "type",      "rope_theta", "partial_rotary_factor",
      "factor",    "beta_fast", "beta_slow",  "original_max_position_embeddings"};
  for (const auto& [key, value] : group.Members()) {
    if (!value.is_null() && !fixed.contains(key) && std::ranges::count(kRead, key) == 0)
      group[key].Reject("this setting is not supported");
  }
}

std::optional<Field> Agreed(const std::vector<Field>& groups, std::string_view key,
                            std::optional<Field> found = std::nullopt) {
  for (const Field& group : groups) {
    if (!group.Has(key)) continue;
    if (found && found->json() != group[key].json())
      group[key].Reject(fmt::format("another place in the file gives {}", DumpJson(found->json())));
    found = group[key];
  }
  return found;
}

}  // namespace

Field TextSettings(const Field& root) {
  if (root.Has("quantization"))
    root["quantization"].Reject(fmt::format("that marks an MLX conversion; {}", kWhatToGive));
  if (!root.Has("text_config") && root.Has("dim") && root.Has("n_layers"))
    root["dim"].Reject(
        "that marks the vendor's inference/config.json; give the config.json in the folder above "
        "it");
  if (!root.Has("model_type") || root["model_type"].json() != "deepseek_v41_text")
    DemandFixed(root, {{"model_type", "deepseek_v41"}});
  if (root.Has("quantization_config"))
    DemandFixed(root["quantization_config"], Json::parse(kFixedQuantisation));
  Field text = root.Has("text_config") ? root["text_config"] : root;
  for (const Field& parent : {root, text}) DemandFixed(parent, Json::parse(kFixedSettings));
  for (const char* const key : {"rope_scaling", "rope_parameters", "rope_theta"}) {
    if (root.Has(key) && (!text.Has(key) || text[key].json() != root[key].json()))
      root[key].Reject("beside text_config it has no clear meaning; put it in there");
  }
  return text;
}

Field RopeBase(const Field& text, bool compressed) {
  for (const Field& group : RopeGroups(text, compressed ? "compress" : "main", compressed))
    CheckRopeGroup(group, compressed ? "yarn" : "default");
  const char* const key = compressed ? "compress_rope_theta" : "rope_theta";
  const std::optional<Field> base =
      Agreed(RopeGroups(text, compressed ? "compress" : "main", !compressed), "rope_theta",
             Agreed({text}, key));
  return base ? *base : text[key];
}

std::optional<Field> YarnSetting(const Field& text, std::string_view key) {
  return Agreed(RopeGroups(text, "compress", true), key);
}

int64_t RotatedChannels(const Field& text, int64_t head_dim) {
  constexpr const char* kShare = "partial_rotary_factor";
  const std::optional<Field> share =
      Agreed(RopeGroups(text, "main", true), kShare,
             Agreed(RopeGroups(text, "compress", false), kShare, Agreed({text}, kShare)));
  const int64_t by_share =
      share ? std::llround(share->Number(0, 1) * static_cast<double>(head_dim)) : 0;
  const bool counted = !share || text.Has("qk_rope_head_dim");
  const int64_t channels = counted ? text["qk_rope_head_dim"].Integer(0, head_dim) : by_share;
  if (share && channels != by_share) share->Reject("must be qk_rope_head_dim / head_dim");
  if (channels % 2 != 0) (counted ? text["qk_rope_head_dim"] : *share).Reject("must be even");
  return channels;
}

void RefuseLookalikes(const Path& path) {
  std::error_code error;
  if (is_regular_file(path, error) && FileStartsWith(path, "GGUF"))
    Refuse("{}: a GGUF conversion; {}", path.string(), kWhatToGive);
  bool has_gguf = false;
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors")) return;
    has_gguf = has_gguf || name.ends_with(".gguf");
  }
  if (has_gguf) Refuse("{}: holds a GGUF conversion; {}", path.string(), kWhatToGive);
  if (exists(path / "config.json", error)) return;
  std::vector<Path> snapshots;
  for (const auto& entry : std::filesystem::directory_iterator(
           path.filename() == "snapshots" ? path : path / "snapshots", error))
    snapshots.push_back(entry.path());
  if (!snapshots.empty())
    Refuse(
        "{}: the top of a model's folder in a Hugging Face cache; give the folder of a revision, "
        "such as {}",
        path.string(), std::ranges::min(snapshots).string());
  for (const auto& entry : std::filesystem::directory_iterator(
           exists(path / "hub", error) ? path / "hub" : path, error)) {
    if (entry.path().filename().string().starts_with("models--"))
      Refuse(
          "{}: a Hugging Face cache; give the folder of a revision, "
          "models--NAME/snapshots/REVISION",
          path.string());
  }
}

}  // namespace lockstep
