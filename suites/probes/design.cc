#include "suites/probes/design.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "model/presets.h"
#include "model/rotation.h"
#include "model/synth.h"
#include "model/synth_weights.h"

namespace lockstep {
namespace {

constexpr float kNoSink = -20;

std::string InLayer(int64_t layer, const std::string& tensor) {
  return fmt::format("layers.{}.{}", layer, tensor);
}

void Put(const Matrix& m, int64_t row, int64_t col, float value, std::vector<uint8_t>& bytes) {
  LOCKSTEP_ASSERT(row < m.rows && col < m.cols && m.format != Format::kFp4);
  uint8_t* const at = &bytes[row * m.row_bytes()];
  if (m.format == Format::kFp8) {
    at[col] = EncodeE4m3(value / kE8m0[bytes[m.value_bytes()]]);
    return;
  }
  const size_t size = m.format == Format::kF32 ? 4 : 2;
  const auto bits = std::bit_cast<std::array<uint8_t, 4>>(size == 4 ? value : Bf(value));
  std::copy_n(bits.end() - size, size, at + col * size);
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
    : shape_(ShapeAtWidthsOf(model)) {
  shape_.update({{"num_hidden_layers", ratios.size()},
                 {"compress_ratios", ratios},
                 {"kv_source_layer_ids", Json::array()},
                 {"index_source_layer_ids", Json::array()},
                 {"engram_layer_ids", Json::array()},
                 {"candidate_source_layer_id", kNone}});
  shape_.update(changes);
  config_ = OutlineOfShape(shape_);
  Fill("norm.weight",
       [scale = InverseRoot<float>(config_.hidden)](int64_t, int64_t) { return scale; });
  for (int64_t n = 0; n < config_.layer_count(); ++n) {
    // The first value of the low-rank query is then 1 for every token.
    Set(n, "attn.wq_a.weight", 0, 0, 1);
    NormToOne(n, "attn.q_norm", config_.q_rank, 1);
  }
}

void Design::Set(const std::string& tensor, int64_t row, int64_t col, float value) {
  entries_[tensor].push_back({row, col, value});
}

void Design::Set(int64_t layer, const std::string& tensor, int64_t row, int64_t col, float value) {
  Set(InLayer(layer, tensor), row, col, value);
}

void Design::Fill(const std::string& tensor, std::function<float(int64_t, int64_t)> value) {
  filled_[tensor] = std::move(value);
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
  with_yarn.rope_dim = config_.rope_dim;
  const std::vector<float> frequencies = Frequencies(with_yarn, compressed);
  std::vector<std::pair<int64_t, float>> pairs;
  for (int64_t i = 0; i < std::ssize(frequencies); i += std::ssize(frequencies) / 8) {
    pairs.emplace_back(width - config_.rope_dim + 2 * i, frequencies[i]);
  }
  return pairs;
}

std::vector<uint8_t> Design::Tensor(const std::string& name, const Matrix& m) const {
  const auto filled = filled_.find(name);
  const bool random = std::ranges::any_of(
      random_, [&](const std::string& part) { return name.find(part) != std::string::npos; });
  if (random && filled == filled_.end()) return SyntheticWeight(name, m, kDefaultSeed);

  const std::vector<Entry> entries =
      entries_.contains(name) ? entries_.at(name) : std::vector<Entry>();
  float peak = 1;
  for (const Entry& entry : entries) peak = std::max(peak, std::abs(entry.value));
  std::vector<uint8_t> bytes(m.value_bytes());
  bytes.resize(m.value_bytes() + m.scale_bytes(), EncodeE8m0Up(peak / 448));
  const bool stream_norm = name.ends_with("attn_norm.weight") || name.ends_with("ffn_norm.weight");
  const float usual = stream_norm ? 1 : name.ends_with("attn_sink") ? kNoSink : 0;
  for (int64_t i = 0; (usual != 0 || filled != filled_.end()) && i < m.rows * m.cols; ++i) {
    Put(m, i / m.cols, i % m.cols,
        filled == filled_.end() ? usual : filled->second(i / m.cols, i % m.cols), bytes);
  }
  for (const Entry& entry : entries) Put(m, entry.row, entry.col, entry.value, bytes);
  return bytes;
}

void Design::Write(const Path& folder) const {
  WriteCheckpoint(shape_, std::bind_front(&Design::Tensor, this), folder);
}

}  // namespace lockstep
