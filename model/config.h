// The shape of a model: `text_config` of config.json, checked.
#ifndef LOCKSTEP_MODEL_CONFIG_H_
#define LOCKSTEP_MODEL_CONFIG_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace lockstep {

inline constexpr int64_t kNone = -1;

// Positions are float32 in rotations, and exact up to here.
inline constexpr int64_t kMaxContext = int64_t{1} << 24;
inline constexpr int64_t kMaxVocab = int64_t{1} << 24;

struct LayerConfig {
  int64_t ratio = 0;          // Positions to a compressed row; 0 where there is only a window.
  int64_t kv_source = kNone;  // Whose compressed rows it reads, as an index into kv_sources.
  int64_t engram = kNone;     // Its index in engram_layers.
  bool is_kv_source = false;
  bool is_index_source = false;
  bool makes_candidates = false;
  bool uses_candidates = false;
};

// The draft head (DSpark, `mtp.*`), which guesses several tokens at once.
struct DraftConfig {
  int64_t stages = 0;            // 0 without a draft head.
  int64_t places = 0;            // The guesses of one draft.
  std::vector<int64_t> targets;  // The layers whose input it reads, ascending.
  int32_t noise_token = 0;
  int64_t markov_rank = 0;
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  bool normalise_routes = true;
};

struct Config {
  int64_t vocab = 0;
  int64_t max_context = 0;
  int64_t hidden = 0;
  double norm_eps = 0;
  std::vector<int32_t> end_tokens;  // eos_token_id.
  bool synthetic = false;           // It is marked as having random weights.
  // image_token_id. lockstep reads it as text, but an engine with a vision tower may take it for
  // part of an image, and then skips engram and routes with another bias.
  int32_t image_token = kNone;

  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t rope_dim = 0;
  int64_t q_rank = 0;
  int64_t o_rank = 0;
  int64_t o_groups = 0;
  int64_t window = 0;

  double rope_theta = 0;
  double compress_rope_theta = 0;
  double yarn_factor = 1;
  double yarn_context = 0;
  double yarn_beta_fast = 32;
  double yarn_beta_slow = 1;

  int64_t index_heads = 0;
  int64_t index_dim = 0;
  int64_t index_topk = 0;
  int64_t candidate_blocks = 0;  // 0 without a candidate source.
  int64_t candidate_block_size = 0;

  int64_t experts = 0;
  int64_t experts_per_token = 0;
  int64_t expert_dim = 0;
  bool normalise_routes = true;
  double route_scale = 1;
  double swiglu_limit = 0;

  int64_t copies = 0;
  int64_t sinkhorn_iters = 0;
  double hc_eps = 0;

  int64_t ngram = 1;
  int64_t engram_heads = 0;
  int64_t engram_dim = 0;
  int64_t engram_least_prime = 0;
  int64_t engram_pad_token = 0;
  int64_t engram_classes = 0;
  std::vector<int64_t> engram_layers;
  std::vector<int64_t> engram_table_rows;

  std::vector<int64_t> kv_sources;  // Ascending.
  std::vector<LayerConfig> layers;

  // A draft head that is described wrongly, or whose tensors are incomplete, is left out.
  DraftConfig draft;
  std::string why_no_draft;  // Empty unless one is left out.

  bool has_draft() const { return draft.stages > 0; }
  int64_t layer_count() const { return std::ssize(layers); }
  int64_t engram_columns() const { return (ngram - 1) * engram_heads; }
  int64_t mix_width() const { return copies * (copies + 2); }
  int64_t SourceRatio(int64_t source) const { return layers[kv_sources[source]].ratio; }
};

// The key of config.json that sets Config::synthetic.
inline constexpr const char* kSyntheticKey = "lockstep_synthetic";

// Throws an InputError for a configuration that is invalid or unsupported.
Config ParseConfig(std::string_view text, const std::string& source);
Config ReadConfig(const Path& path);

// The draft head's stages, as the layers of a model. Its window is one longer than the text
// model's, because a place sees W context rows before its block, where a token sees W - 1.
Config StageConfig(const Config& config);

// Throws an InputError unless a draft can follow `position` tokens and the token `lead`.
void CheckDraft(const Config& config, int64_t position, int32_t lead);

// Throws an InputError unless `tokens` may follow `position` earlier ones.
void CheckBlock(const Config& config, int64_t position, std::span<const int32_t> tokens);
// Likewise, and the message begins with `whose`, such as "slot 3".
void CheckBlock(const Config& config, int64_t position, std::span<const int32_t> tokens,
                std::string_view whose);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_CONFIG_H_
