#include "model/weights.h"

#include <fmt/format.h>

namespace lockstep {
namespace {

std::string StoredType(Format format) {
  switch (format) {
    case Format::kF32:
      return "F32";
    case Format::kBf16:
      return "BF16";
    case Format::kFp4:
      return "I8";
    default:
      return "F8_E4M3";
  }
}

class Walk {
 public:
  using Visit = std::function<void(const WeightLayout&, Matrix&)>;
  Walk(const Config& config, const Visit& visit) : c_(config), visit_(visit) {}

  void Model(Weights& w) const {
    Add(w.embed, "embed.weight", Format::kBf16, {c_.vocab, c_.hidden});
    w.layers.resize(c_.layers.size());
    for (int64_t n = 0; n < c_.layer_count(); ++n) {
      Layer(w.layers[n], fmt::format("layers.{}.", n), c_.layers[n]);
    }
    Add(w.norm, "norm.weight", Format::kBf16, {c_.hidden});
    Add(w.head, "head.weight", Format::kBf16, {c_.vocab, c_.hidden});
  }

  // The walk's own configuration is that of the stages.
  void DraftHead(const DraftConfig& draft, DraftWeights& w) const {
    Add(w.main_proj, "mtp.0.main_proj.weight", Format::kFp8,
        {c_.hidden, std::ssize(draft.targets) * c_.hidden});
    Add(w.main_norm, "mtp.0.main_norm.weight", Format::kBf16, {c_.hidden});
    w.stages.layers.resize(draft.stages);
    for (int64_t s = 0; s < draft.stages; ++s)
      Layer(w.stages.layers[s], fmt::format("mtp.{}.", s), c_.layers[s]);
    const std::string at = fmt::format("mtp.{}.", draft.stages - 1);
    const std::vector<int64_t> markov = {c_.vocab, draft.markov_rank};
    Add(w.stages.norm, at + "norm.weight", Format::kBf16, {c_.hidden});
    Add(w.markov_embed, at + "markov_head.embed.weight", Format::kBf16, markov);
    Add(w.markov_head, at + "markov_head.head.weight", Format::kBf16, markov);
    Add(w.confidence, at + "confidence_head.proj.weight", Format::kBf16,
        {1, c_.hidden + draft.markov_rank});
  }

  void ImageWeights() const {
    Matrix m;
    for (const char* const name : {"image_start", "image_end", "image_newline"}) {
      Add(m, name, Format::kBf16, {c_.hidden});
    }
    for (int64_t n = 0; n < c_.layer_count(); ++n) {
      Add(m, fmt::format("layers.{}.ffn.gate.bias_vl", n), Format::kF32, {c_.experts});
    }
    for (int64_t s = 0; s < c_.draft.stages; ++s) {
      Add(m, fmt::format("mtp.{}.ffn.gate.bias_vl", s), Format::kF32, {c_.draft.experts});
    }
  }

 private:
  void Add(Matrix& m, const std::string& name, Format format, std::vector<int64_t> shape) const {
    m.format = format;
    m.rows = shape.size() == 2 ? shape.front() : 1;
    m.cols = shape.back();
    if (format == Format::kFp4) shape.back() /= 2;
    WeightLayout layout{{name, StoredType(format), shape, m.value_bytes()}, {}};
    if (m.quantised()) {
      layout.scales = {name.substr(0, name.rfind('.')) + ".scale",
                       "F8_E8M0",
                       {m.scale_rows(), m.scale_cols()},
                       m.scale_bytes()};
    }
    visit_(layout, m);
  }

  void Layer(LayerWeights& w, const std::string& at, const LayerConfig& layer) const {
    if (layer.engram != kNone) Engram(w.engram, at + "engram.", c_.engram_table_rows[layer.engram]);
    Sublayer(w.around_attention, at, "attn");
    Attention(w.attention, at + "attn.");
    if (layer.is_kv_source) Compressor(w.compressor, at + "attn.", layer.ratio);
    if (layer.is_index_source) Indexer(w.indexer, at + "attn.indexer.");
    Sublayer(w.around_experts, at, "ffn");
    Add(w.gate, at + "ffn.gate.weight", Format::kBf16, {c_.experts, c_.hidden});
    Add(w.gate_bias, at + "ffn.gate.bias", Format::kF32, {c_.experts});
    w.experts.resize(c_.experts);
    for (int64_t e = 0; e < c_.experts; ++e) {
      Expert(w.experts[e], fmt::format("{}ffn.experts.{}.", at, e), Format::kFp4);
    }
    Expert(w.shared_expert, at + "ffn.shared_experts.", Format::kFp8);
  }

  void Engram(EngramWeights& w, const std::string& at, int64_t table_rows) const {
    Add(w.table, at + "embed.weight", Format::kFp8Rows, {table_rows, c_.engram_dim});
    Add(w.wkv, at + "wkv.weight", Format::kFp8,
        {(c_.copies + 1) * c_.hidden, c_.engram_columns() * c_.engram_dim});
    Add(w.q_weight, at + "q_weight", Format::kBf16, {c_.copies, c_.hidden});
    Add(w.k_weight, at + "k_weight", Format::kBf16, {c_.copies, c_.hidden});
  }

  void Sublayer(SublayerWeights& w, const std::string& at, const std::string& part) const {
    const std::string hc = at + "hc_" + part;
    Add(w.fn, hc + "_fn", Format::kF32, {c_.mix_width(), c_.copies * c_.hidden});
    Add(w.base, hc + "_base", Format::kF32, {c_.mix_width()});
    Add(w.scale, hc + "_scale", Format::kF32, {3});
    Add(w.norm, at + part + "_norm.weight", Format::kBf16, {c_.hidden});
  }

  void Attention(AttentionWeights& w, const std::string& at) const {
    const int64_t all_heads = c_.heads * c_.head_dim;
    Add(w.sink, at + "attn_sink", Format::kF32, {c_.heads});
    Add(w.wq_a, at + "wq_a.weight", Format::kFp8, {c_.q_rank, c_.hidden});
    Add(w.q_norm, at + "q_norm.weight", Format::kBf16, {c_.q_rank});
    Add(w.wq_b, at + "wq_b.weight", Format::kFp8, {all_heads, c_.q_rank});
    Add(w.wkv, at + "wkv.weight", Format::kFp8, {c_.head_dim, c_.hidden});
    Add(w.kv_norm, at + "kv_norm.weight", Format::kBf16, {c_.head_dim});
    Add(w.wo_a, at + "wo_a.weight", Format::kFp8,
        {c_.o_groups * c_.o_rank, all_heads / c_.o_groups});
    Add(w.wo_b, at + "wo_b.weight", Format::kFp8, {c_.hidden, c_.o_groups * c_.o_rank});
  }

  void Compressor(CompressorWeights& w, const std::string& at, int64_t ratio) const {
    const std::vector<int64_t> projection = {c_.head_dim, c_.hidden};
    Add(w.wkv, at + "compressor.wkv.weight", Format::kBf16, projection);
    if (ratio > 1) Add(w.wgate, at + "compressor.wgate.weight", Format::kBf16, projection);
    Add(w.norm, at + "compressor.norm.weight", Format::kBf16, {c_.head_dim});
    Add(w.wk, at + "indexer.wk.weight", Format::kBf16, {c_.index_dim, c_.head_dim});
    Add(w.k_norm, at + "indexer.k_norm.weight", Format::kBf16, {c_.index_dim});
  }

  void Indexer(IndexerWeights& w, const std::string& at) const {
    Add(w.wq_b, at + "wq_b.weight", Format::kFp8, {c_.index_heads * c_.index_dim, c_.q_rank});
    Add(w.weights_proj, at + "weights_proj.weight", Format::kBf16, {c_.index_heads, c_.hidden});
  }

  void Expert(ExpertWeights& w, const std::string& at, Format format) const {
    Add(w.w1, at + "w1.weight", format, {c_.expert_dim, c_.hidden});
    Add(w.w2, at + "w2.weight", format, {c_.hidden, c_.expert_dim});
    Add(w.w3, at + "w3.weight", format, {c_.expert_dim, c_.hidden});
  }

  const Config& c_;
  const Visit& visit_;
};

}  // namespace

void ForEachWeight(const Config& config, Weights& weights, const Walk::Visit& visit) {
  Walk(config, visit).Model(weights);
}

void ForEachDraftWeight(const Config& config, DraftWeights& weights, const Walk::Visit& visit) {
  if (config.has_draft()) Walk(StageConfig(config), visit).DraftHead(config.draft, weights);
}

void ForEachImageWeight(const Config& config, const Walk::Visit& visit) {
  Walk(config, visit).ImageWeights();
}

}  // namespace lockstep
