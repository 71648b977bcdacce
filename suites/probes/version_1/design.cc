#include "suites/probes/version_1/design.h"

#include <algorithm>

#include "model/presets.h"
#include "model/rotation.h"

namespace lockstep::version_1 {
namespace {

constexpr float kNoSink = -20;

Json ShapeWithLayers(const Config& model, const std::vector<int64_t>& ratios, const Json& changes) {
  Json shape = ShapeAtWidthsOf(model);
  shape.update({{"num_hidden_layers", ratios.size()},
                {"compress_ratios", ratios},
                {"kv_source_layer_ids", Json::array()},
                {"index_source_layer_ids", Json::array()},
                {"engram_layer_ids", Json::array()},
                {"candidate_source_layer_id", kNone}});
  shape.update(changes);
  return shape;
}

}  // namespace

Json ShapeAtWidthsOf(const Config& model) {
  Json shape = PresetShape("toy");
  const auto take = [&](const char* key, int64_t width) {
    shape[key] = std::max(shape[key].get<int64_t>(), width);
  };
  const int64_t rope = RoundUp(std::max<int64_t>(model.rope_dim, 1), 16);
  const int64_t least_head = RoundUp(rope + kStillChannels, kGroup);
  take("qk_rope_head_dim", rope);
  take("hidden_size", model.hidden);
  take("head_dim", std::max(model.head_dim, least_head));
  take("q_lora_rank", model.q_rank);
  take("index_n_heads", model.index_heads);
  take("index_head_dim", std::max(model.index_dim, least_head));
  take("index_topk", std::min<int64_t>(model.index_topk, 512));
  take("moe_intermediate_size", model.expert_dim);
  take("engram_head_dim", model.engram_dim);
  take("engram_n_heads", model.engram_heads);
  if (model.engram_layers.empty()) shape["engram_layer_ids"] = Json::array();
  shape["hc_mult"] = std::max<int64_t>(model.copies, 3);
  shape["num_attention_heads"] = model.heads;
  // The first head must lie within the first group.
  shape["o_groups"] = model.heads % model.o_groups == 0 ? model.o_groups : 1;
  shape["o_lora_rank"] = RoundUp(model.o_rank, kGroup);
  shape["n_routed_experts"] = shape["num_experts_per_tok"] =
      std::clamp<int64_t>(model.experts_per_token, 2, 8);
  shape["candidate_topk_blocks"] = DivideUp(shape["index_topk"], shape["candidate_block_size"]) + 4;
  return shape;
}

Design::Design(const Config& model, const std::vector<int64_t>& ratios, const Json& changes)
    : lockstep::Design(ShapeWithLayers(model, ratios, changes)) {
  const auto all = [](float value) { return [value](int64_t, int64_t) { return value; }; };
  Fill("norm.weight", all(InverseRoot<float>(config().hidden)));
  for (int64_t n = 0; n < config().layer_count(); ++n) {
    Fill(InLayer(n, "attn_norm.weight"), all(1));
    Fill(InLayer(n, "ffn_norm.weight"), all(1));
    Fill(InLayer(n, "attn.attn_sink"), all(kNoSink));
    // The first value of the low-rank query is then 1 for every token.
    Set(n, "attn.wq_a.weight", 0, 0, 1);
    NormToOne(n, "attn.q_norm", config().q_rank, 1);
  }
}

void Design::NormToOne(int64_t layer, const std::string& norm, int64_t width, double lit) {
  const auto gain = static_cast<float>(std::sqrt(lit / static_cast<double>(width)));
  Fill(InLayer(layer, norm + ".weight"), [gain](int64_t, int64_t) { return gain; });
}

void Design::Show(int64_t layer, int64_t channel, int64_t logit) {
  Set(layer, "attn.wo_a.weight", logit, channel, 1);
  Set(layer, "attn.wo_b.weight", kShownFirst + logit, logit, kWriteGain);
}

void Design::SetLogitGain(float gain) {
  for (int64_t i = 0; i < kShown; ++i) Set("head.weight", i, kShownFirst + i, gain);
}

std::vector<std::pair<int64_t, float>> Design::SomePairs(int64_t width, bool compressed) const {
  Config with_yarn = OutlineOfShape(PresetShape("toy"));
  with_yarn.rope_dim = config().rope_dim;
  const std::vector<float> frequencies = Frequencies(with_yarn, compressed);
  std::vector<std::pair<int64_t, float>> pairs;
  for (int64_t i = 0; i < std::ssize(frequencies); i += std::ssize(frequencies) / 8) {
    pairs.emplace_back(width - config().rope_dim + 2 * i, frequencies[i]);
  }
  return pairs;
}

}  // namespace lockstep::version_1
