#include "model/config.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "model/config_forms.h"
#include "model/quantiser.h"

namespace lockstep {
namespace {

// These limits keep every product of sizes far inside 64 bits.
constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxCount = 1 << 12;
constexpr int64_t kMaxLayers = 1 << 10;
constexpr int64_t kMaxDraftPlaces = 64;
constexpr int64_t kMaxRows = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxConfigBytes = 1 << 20;

int64_t GroupedWidth(const Field& field) {
  const int64_t width = field.Integer(1, kMaxWidth);
  if (width % kGroup != 0) field.Reject("must be a multiple of 32, the quantisers' group");
  return width;
}

std::vector<int64_t> LayerIds(const Field& text, std::string_view key, int64_t layers) {
  if (!text.Has(key)) return {};
  std::vector<int64_t> ids = text[key].Integers(0, layers - 1);
  for (const int64_t id : ids) {
    if (std::count(ids.begin(), ids.end(), id) > 1) text[key].Reject("must name a layer only once");
  }
  return ids;
}

void ReadAttention(const Field& text, Config& c) {
  c.heads = text["num_attention_heads"].Integer(1, kMaxCount);
  c.head_dim = GroupedWidth(text["head_dim"]);
  c.rope_dim = RotatedChannels(text, c.head_dim);
  c.q_rank = GroupedWidth(text["q_lora_rank"]);
  c.o_groups = text["o_groups"].Integer(1, kMaxCount);
  if (c.heads * c.head_dim % c.o_groups != 0) {
    text["o_groups"].Reject("must divide num_attention_heads x head_dim");
  }
  c.o_rank = text["o_lora_rank"].Integer(1, kMaxWidth);
  if (c.o_rank * c.o_groups % kGroup != 0) {
    text["o_lora_rank"].Reject("o_lora_rank x o_groups must be a multiple of 32");
  }
  c.window = text["sliding_window"].Integer(1, kMaxWidth);
  c.rope_theta = RopeBase(text, false).Number(1, 1e30);
}

void ReadSources(const Field& text, Config& c) {
  const Field ratios = text["compress_ratios"];
  const std::vector<int64_t> ratio_of = ratios.Integers(0, kMaxCount);
  if (ratio_of.size() < c.layers.size()) ratios.Reject("must have an entry for each layer");
  for (const int64_t n : LayerIds(text, "kv_source_layer_ids", c.layer_count())) {
    c.layers[n].is_kv_source = true;
  }
  for (const int64_t n : LayerIds(text, "index_source_layer_ids", c.layer_count())) {
    c.layers[n].is_index_source = true;
  }
  for (int64_t n = 0; n < c.layer_count(); ++n) {
    LayerConfig& layer = c.layers[n];
    layer.ratio = ratio_of[n];
    if (layer.is_kv_source && !layer.is_index_source) {
      text["kv_source_layer_ids"].Reject(fmt::format("layer {} is no index source", n));
    }
    if (layer.is_index_source && layer.ratio == 0) {
      ratios.Reject(fmt::format("layer {} is an index source and needs a ratio above 0", n));
    }
    if (layer.is_kv_source) c.kv_sources.push_back(n);
    if (layer.ratio == 0) continue;
    layer.kv_source = std::ssize(c.kv_sources) - 1;
    if (layer.kv_source == kNone || c.SourceRatio(layer.kv_source) != layer.ratio) {
      ratios.Reject(fmt::format("layer {} has no kv source of its ratio, {}", n, layer.ratio));
    }
  }
}

void ReadIndexer(const Field& text, Config& c) {
  c.index_heads = text["index_n_heads"].Integer(1, kMaxCount);
  c.index_dim = GroupedWidth(text["index_head_dim"]);
  if (c.index_dim < c.rope_dim) text["index_head_dim"].Reject("must be at least qk_rope_head_dim");
  c.index_topk = text["index_topk"].Integer(1, kMaxWidth);
  c.compress_rope_theta = RopeBase(text, true).Number(2, 1e30);
  const auto needed = [&](const char* key) {
    const std::optional<Field> setting = YarnSetting(text, key);
    return setting ? *setting
                   : text[text.Has("rope_parameters") ? "rope_parameters" : "rope_scaling"][key];
  };
  c.yarn_factor = needed("factor").Number(1, 1e9);
  c.yarn_context = needed("original_max_position_embeddings").Number(1, 1e12);
  if (const auto fast = YarnSetting(text, "beta_fast")) c.yarn_beta_fast = fast->Number(1e-9, 1e9);
  if (const auto slow = YarnSetting(text, "beta_slow")) c.yarn_beta_slow = slow->Number(1e-9, 1e9);
}

void ReadCandidates(const Field& text, Config& c) {
  if (!text.Has("candidate_source_layer_id")) return;
  const Field id = text["candidate_source_layer_id"];
  const int64_t source = id.Integer(-kMaxRows, c.layer_count() - 1);
  if (source < 0) return;
  if (!c.layers[source].is_index_source) id.Reject("must be an index source");
  if (c.kv_sources.back() > source) id.Reject("no kv source may follow it");
  c.candidate_blocks = text["candidate_topk_blocks"].Integer(1, kMaxWidth);
  c.candidate_block_size = text["candidate_block_size"].Integer(1, kMaxWidth);
  if ((c.candidate_blocks - 1) * c.candidate_block_size + 1 < c.index_topk) {
    text["candidate_topk_blocks"].Reject("that many blocks may hold fewer than index_topk rows");
  }
  c.layers[source].makes_candidates = true;
  for (int64_t n = source + 1; n < c.layer_count(); ++n) {
    c.layers[n].uses_candidates = c.layers[n].is_index_source;
  }
}

bool AsksToNormaliseRoutes(const Field& text) {
  return !text.Has("norm_topk_prob") || text["norm_topk_prob"].Boolean();
}

void ReadExperts(const Field& text, Config& c) {
  c.experts = text["n_routed_experts"].Integer(1, kMaxCount);
  c.experts_per_token = text["num_experts_per_tok"].Integer(1, c.experts);
  c.expert_dim = GroupedWidth(text["moe_intermediate_size"]);
  c.normalise_routes = AsksToNormaliseRoutes(text) && c.experts_per_token > 1;
  c.route_scale = text["routed_scaling_factor"].Number(0, 1e9);
  c.swiglu_limit = text["swiglu_limit"].Number(0, 1e30);
}

void ReadEngram(const Field& text, Config& c) {
  c.engram_layers = LayerIds(text, "engram_layer_ids", c.layer_count());
  if (c.engram_layers.empty()) return;
  for (int64_t i = 0; i < std::ssize(c.engram_layers); ++i) c.layers[c.engram_layers[i]].engram = i;
  c.engram_table_rows = text["engram_num_embeddings"].Integers(1, kMaxRows);
  if (c.engram_table_rows.size() != c.engram_layers.size()) {
    text["engram_num_embeddings"].Reject("must have an entry for each engram layer");
  }
  c.ngram = text["engram_max_ngram_size"].Integer(2, 64);
  c.engram_heads = text["engram_n_heads"].Integer(1, 256);
  c.engram_dim = GroupedWidth(text["engram_head_dim"]);
  c.engram_least_prime = text["engram_vocab_size"].Integer(1, kMaxRows);
  c.engram_pad_token = text["engram_pad_token_id"].Integer(0, c.vocab - 1);
  c.engram_classes = text["engram_compressed_vocab_size"].Integer(1, kMaxRows);
}

DraftConfig ReadDraft(const Field& text, const Config& c) {
  DraftConfig draft;
  if (!text.Has("dspark_block_size") || !text.Has("num_nextn_predict_layers")) return {};
  draft.places = text["dspark_block_size"].Integer(0, kMaxDraftPlaces);
  draft.stages = text["num_nextn_predict_layers"].Integer(0, kMaxLayers);
  if (draft.places == 0 || draft.stages == 0) return {};
  draft.targets = LayerIds(text, "dspark_target_layer_ids", c.layer_count());
  if (draft.targets.empty()) text["dspark_target_layer_ids"].Reject("must name a layer");
  std::ranges::sort(draft.targets);
  draft.noise_token = static_cast<int32_t>(text["dspark_noise_token_id"].Integer(0, c.vocab - 1));
  draft.markov_rank = text["dspark_markov_rank"].Integer(1, kMaxWidth);
  draft.experts = text["dspark_n_routed_experts"].Integer(1, kMaxCount);
  draft.experts_per_token = text["dspark_num_experts_per_tok"].Integer(1, draft.experts);
  draft.normalise_routes = AsksToNormaliseRoutes(text) && draft.experts_per_token > 1;
  return draft;
}

// One id, or a list. No logit depends on them, so odd ones do not keep a checkpoint from opening.
std::vector<int32_t> SpecialTokens(const Json& object, const char* key, int64_t vocab) {
  std::vector<int32_t> tokens;
  for (const Json& id : object.value(key, Json())) {
    if (id.is_number() && id >= 0 && id < vocab) tokens.push_back(id);
  }
  return tokens;
}

}  // namespace

Config ParseConfig(std::string_view text, const std::string& source) {
  const Json json = ParseJson(text, source);
  const Field root(json, source);
  const Field fields = TextSettings(root);
  Config c;
  c.vocab = fields["vocab_size"].Integer(1, kMaxVocab);
  c.max_context = fields["max_position_embeddings"].Integer(1, kMaxContext);
  c.hidden = GroupedWidth(fields["hidden_size"]);
  c.norm_eps = fields["rms_norm_eps"].Number(0, 1);
  c.layers.resize(fields["num_hidden_layers"].Integer(1, kMaxLayers));
  c.copies = fields["hc_mult"].Integer(1, 64);
  c.sinkhorn_iters = fields["hc_sinkhorn_iters"].Integer(1, kMaxCount);
  c.hc_eps = fields["hc_eps"].Number(0, 1);
  ReadAttention(fields, c);
  ReadSources(fields, c);
  if (!c.kv_sources.empty()) ReadIndexer(fields, c);
  ReadCandidates(fields, c);
  ReadExperts(fields, c);
  ReadEngram(fields, c);
  try {
    c.draft = ReadDraft(fields, c);
  } catch (const InputError& error) {
    c.why_no_draft = error.what();
  }
  c.end_tokens =
      SpecialTokens(root.Has("eos_token_id") ? json : fields.json(), "eos_token_id", c.vocab);
  const std::vector<int32_t> image_tokens = SpecialTokens(json, "image_token_id", c.vocab);
  if (!image_tokens.empty()) c.image_token = image_tokens.front();
  c.synthetic = json.value(kSyntheticKey, Json()) == true;
  return c;
}

Config ReadConfig(const Path& path) {
  RefuseLookalikes(path);
  return ParseConfig(DecodeText(ReadFile(path, kMaxConfigBytes)), path.string());
}

Config StageConfig(const Config& config) {
  Config c = config;
  c.layers.assign(config.draft.stages, {});
  c.kv_sources.clear();
  c.engram_layers.clear();
  c.engram_table_rows.clear();
  c.ngram = 1;
  c.window = config.window + 1;
  c.experts = config.draft.experts;
  c.experts_per_token = config.draft.experts_per_token;
  c.normalise_routes = config.draft.normalise_routes;
  c.draft = {};
  return c;
}

void CheckDraft(const Config& config, int64_t position, int32_t lead) {
  if (!config.has_draft())
    Refuse("the checkpoint has no draft head{}",
           config.why_no_draft.empty() ? "" : ": " + config.why_no_draft);
  if (position == 0) Refuse("a draft needs at least one token that was fed");
  CheckBlock(config, position, {&lead, 1});
}

void CheckBlock(const Config& config, int64_t position, std::span<const int32_t> tokens) {
  if (tokens.empty()) Refuse("a block needs at least one token");
  if (std::ssize(tokens) > config.max_context - position) {
    Refuse("the context is full: {} tokens after {} do not fit into {}", tokens.size(), position,
           config.max_context);
  }
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (tokens[i] < 0 || tokens[i] >= config.vocab) {
      Refuse("token {} at position {} is outside the vocabulary, 0 to {}", tokens[i], position + i,
             config.vocab - 1);
    }
  }
}

void CheckBlock(const Config& config, int64_t position, std::span<const int32_t> tokens,
                std::string_view whose) {
  try {
    CheckBlock(config, position, tokens);
  } catch (const InputError& error) {
    Refuse("{}: {}", whose, error.what());
  }
}

}  // namespace lockstep
