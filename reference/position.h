// The model: what one position computes. To audit the reference, read this, blocks.h and
// draft_head.h.
#ifndef LOCKSTEP_REFERENCE_POSITION_H_
#define LOCKSTEP_REFERENCE_POSITION_H_

#include <map>
#include <utility>
#include <vector>

#include "model/checkpoint.h"
#include "model/revision.h"
#include "model/tap.h"
#include "reference/blocks.h"
#include "reference/history.h"

namespace lockstep::reference {

// The text model or, with their configuration and weights, the draft head's stages.
struct Model {
  Config config;
  const Weights& weights;
  const Engram& engram;
  Revision revision;
  std::vector<float> window_frequencies = Frequencies(config, false);
  std::vector<float> compressed_frequencies = Frequencies(config, true);
};

template <typename Real>
struct Past {
  std::vector<int32_t> tokens;  // The last is the present position's.
  std::map<std::pair<int64_t, PieceKind>, History<Real>> rows;  // By layer and kind.
};

template <typename Real>
class Position {
 public:
  using B = Blocks<Real>;
  using Vec = std::vector<Real>;

  Position(const Model& model, Past<Real>& past, int64_t position, int32_t token, Tap* tap)
      : model_(model), c_(model.config), past_(past), p_(position), tap_(tap) {
    for (int64_t i = 0; i < c_.copies; ++i) B::Append(h_, B::Row(model.weights.embed, token));
    m_.resize(c_.copies);
    m_[0] = 1;
  }

  // Also adds this position's rows to the past.
  Vec Logits() {
    for (n_ = 0; n_ < c_.layer_count(); ++n_) {
      h_ = See(Stage::kStreamIn, h_);
      if (layer().engram != kNone) EngramStep();
      if (std::ranges::count(c_.draft.targets, n_) > 0) B::Append(main_, MeanOfCopies());
      Sublayers();
    }
    n_ = kNone;
    h_ = See(Stage::kFinalStream, h_);
    const Weights& w = model_.weights;
    return See(Stage::kLogits, B::Times(w.head, See(Stage::kFinalHidden, Norm(w.norm, Read()))));
  }

  // The rest is for the draft head.

  // After Logits(): the input of each target layer, end to end.
  const Vec& main() const { return main_; }

  // A stage's row for this position: a context row for the `x` of the text model, or a place's.
  Vec RowOfStage(int64_t stage, const Vec& x) {
    n_ = stage;
    return WindowRow(x);
  }
  Vec InputOfStage(int64_t stage) const {
    return Norm(model_.weights.layers[stage].around_attention.norm, Read());
  }
  // Takes a place through a stage, with these rows in view.
  void RunStage(int64_t stage, const std::vector<Vec>& rows) {
    n_ = stage;
    given_rows_ = &rows;
    Sublayers();
  }

  Vec Read() const {
    Vec sum(c_.hidden);
    for (int64_t i = 0; i < c_.copies; ++i) AddScaled(m_[i], Copy(i), sum);
    return B::Bf(sum);
  }

 private:
  // The stream.

  struct SublayerStages {
    Stage next, post, mix, in, out;
  };

  Vec Copy(int64_t i) const { return B::Part(h_, i, c_.hidden); }

  Vec MeanOfCopies() const {
    Vec sum(c_.hidden);
    for (int64_t i = 0; i < c_.copies; ++i)
      AddScaled(1 / static_cast<Real>(c_.copies), Copy(i), sum);
    return B::Bf(sum);
  }

  void Sublayers() {
    Sublayer(
        weights().around_attention, &Position::Attention,
        {Stage::kAttnPre, Stage::kAttnPost, Stage::kAttnComb, Stage::kAttnIn, Stage::kAttnOut});
    Sublayer(weights().around_experts, &Position::Experts,
             {Stage::kFfnPre, Stage::kFfnPost, Stage::kFfnComb, Stage::kMoeIn, Stage::kMoeOut});
  }

  void Sublayer(const SublayerWeights& w, Vec (Position::*function)(const Vec&),
                const SublayerStages& stages) {
    const int64_t copies = c_.copies;
    Vec z = B::Times(w.fn, h_);
    const Real inverse = B::InverseRms(h_, c_.norm_eps);
    for (int64_t i = 0; i < c_.mix_width(); ++i) {
      const Real scale = w.scale.At(0, std::min<int64_t>(i / copies, 2));
      z[i] = std::fma(z[i] * inverse, scale, Real{w.base.At(0, i)});
    }
    Vec next(copies);
    Vec post(copies);
    for (int64_t i = 0; i < copies; ++i) {
      next[i] = Sigmoid(z[i]) + static_cast<Real>(c_.hc_eps);
      post[i] = 2 * Sigmoid(z[copies + i]);
    }
    next = See(stages.next, next);
    post = See(stages.post, post);
    const Vec a = See(stages.mix, Sinkhorn({z.begin() + 2 * copies, z.end()}));

    const Vec y = See(stages.out, (this->*function)(See(stages.in, Norm(w.norm, Read()))));
    Vec written;
    for (int64_t j = 0; j < copies; ++j) {
      Vec sum(c_.hidden);
      for (int64_t i = 0; i < copies; ++i) AddScaled(a[i * copies + j], Copy(i), sum);
      AddScaled(post[j], y, sum);
      B::Append(written, B::Bf(sum));
    }
    h_ = written;
    m_ = next;
  }

  Vec Sinkhorn(const Vec& z) const {
    const int64_t size = c_.copies;
    const auto delta = static_cast<Real>(c_.hc_eps);
    Vec a;
    for (int64_t i = 0; i < size; ++i) B::Append(a, B::Softmax(B::Part(z, i, size)));
    for (Real& value : a) value += delta;
    // Line i starts at i x `apart`, and its values lie `step` from each other.
    const auto divide_lines = [&](int64_t apart, int64_t step) {
      for (int64_t i = 0; i < size; ++i) {
        Real sum = 0;
        for (int64_t j = 0; j < size; ++j) sum += a[i * apart + j * step];
        for (int64_t j = 0; j < size; ++j) a[i * apart + j * step] /= sum + delta;
      }
    };
    for (int64_t round = 0; round < c_.sinkhorn_iters; ++round) {
      if (round > 0) divide_lines(size, 1);  // Rows.
      divide_lines(1, size);                 // Columns.
    }
    return a;
  }

  // Attention.

  Vec Attention(const Vec& x) {
    const AttentionWeights& w = weights().attention;
    const Vec qr = Norm(w.q_norm, B::Lin(w.wq_a, x));
    const Vec q = See(Stage::kQ, RotHeads(B::Lin(w.wq_b, qr), c_.head_dim));
    const std::vector<Vec> rows = given_rows_ != nullptr ? *given_rows_ : RowsInView(x, qr);
    Vec heads(q.size());
    ForEachOutput(c_.heads, 2 * std::ssize(rows) * c_.head_dim, [&](int64_t i) {
      const Vec o = Attend(B::Part(q, i, c_.head_dim), rows, w.sink.At(0, i));
      std::ranges::copy(B::Rot(o, frequencies(), p_, -1), &heads[i * c_.head_dim]);
    });
    heads = See(Stage::kAttnHeads, heads);

    if (model_.revision == Revision::k1017) heads = B::Q8(heads);
    Vec low;
    for (int64_t g = 0; g < c_.o_groups; ++g) {
      const Vec part = B::Part(heads, g, w.wo_a.cols);
      B::Append(low, B::Bf(B::Times(w.wo_a, part, g * c_.o_rank, c_.o_rank)));
    }
    return B::Lin(w.wo_b, low);
  }

  Vec WindowRow(const Vec& x) const {
    const AttentionWeights& w = weights().attention;
    return Rot(Norm(w.kv_norm, B::Lin(w.wkv, x)), p_);
  }

  // This position's own are made first.
  std::vector<Vec> RowsInView(const Vec& x, const Vec& qr) {
    Keep(Stage::kWindowKv, PieceKind::kWindow, WindowRow(x));
    if (layer().is_kv_source) Compress(x);
    if (layer().is_index_source) Pick(x, qr);
    std::vector<Vec> rows;
    for (int64_t t = std::max<int64_t>(0, p_ - c_.window + 1); t <= p_; ++t) {
      rows.push_back(Own(PieceKind::kWindow)[t]);
    }
    if (layer().ratio > 0) {
      for (const int32_t j : picks_) rows.push_back(OfSource(PieceKind::kCompressedRows)[j]);
    }
    return rows;
  }

  Vec Attend(const Vec& q, const std::vector<Vec>& rows, Real sink) const {
    Vec shares;
    for (const Vec& row : rows) shares.push_back(Dot(q, row) * InverseRoot<Real>(c_.head_dim));
    const Real peak = std::max(sink, *std::max_element(shares.begin(), shares.end()));
    for (Real& share : shares) share = Exp(share - peak);
    const Real total = Dot(shares, Vec(shares.size(), 1)) + Exp(sink - peak);
    Vec o(c_.head_dim);
    for (size_t t = 0; t < rows.size(); ++t) AddScaled(shares[t], rows[t], o);
    for (Real& value : o) value /= total;
    return B::Bf(o);
  }

  void Compress(const Vec& x) {
    const CompressorWeights& w = weights().compressor;
    const int64_t r = layer().ratio;
    if (r > 1) {
      Vec v_and_g = B::Times(w.wkv, x);
      B::Append(v_and_g, B::Times(w.wgate, x));
      Own(PieceKind::kOpenGroup).Append(v_and_g);
      if ((p_ + 1) % r != 0) return;
    }
    const int64_t first = p_ + 1 - r;
    const Vec latent = Norm(w.norm, r > 1 ? Average(first) : B::Lin(w.wkv, x));
    Keep(Stage::kIndexK, PieceKind::kIndexKeys, Rot(Norm(w.k_norm, B::Lin(w.wk, latent)), first));
    Keep(Stage::kCompressedKv, PieceKind::kCompressedRows, Rot(latent, first));
  }

  // Of the group of positions from `first` to this one.
  Vec Average(int64_t first) {
    std::vector<Vec> group;
    for (int64_t t = first; t <= p_; ++t) group.push_back(Own(PieceKind::kOpenGroup)[t]);
    Vec average(c_.head_dim);
    for (int64_t channel = 0; channel < c_.head_dim; ++channel) {
      Vec shares;
      for (const Vec& v_and_g : group) shares.push_back(v_and_g[c_.head_dim + channel]);
      shares = B::Softmax(shares);
      for (size_t t = 0; t < group.size(); ++t) {
        average[channel] = std::fma(shares[t], group[t][channel], average[channel]);
      }
    }
    return B::Bf(average);
  }

  // Picking rows.

  void Pick(const Vec& x, const Vec& qr) {
    const Vec scores = IndexScores(x, qr);
    if (layer().makes_candidates) {
      const int64_t size = c_.candidate_block_size;
      Vec best;
      for (int64_t first = 0; first < std::ssize(scores); first += size) {
        const bool newest = first + size >= std::ssize(scores);
        best.push_back(newest ? kInfinity
                              : std::ranges::max(std::span(scores).subspan(first, size)));
      }
      const auto blocks = B::Top(c_.candidate_blocks, best);
      candidates_ = SeeIds(Stage::kCandidateBlocks, blocks.ids, c_.candidate_blocks);
      See(Stage::kCandidateMargin, {blocks.margin});
    }
    const auto rows = B::Top(c_.index_topk, scores);
    picks_ = SeeIds(Stage::kIndexIds, rows.ids, c_.index_topk);
    See(Stage::kIndexMargin, {rows.margin});
    See(Stage::kIndexCut, {rows.cut});
  }

  // One for each visible row; -inf where it is not eligible.
  Vec IndexScores(const Vec& x, const Vec& qr) {
    const IndexerWeights& w = weights().indexer;
    const History<Real>& keys = OfSource(PieceKind::kIndexKeys);
    const Vec heads = RotHeads(B::Lin(w.wq_b, qr), c_.index_dim);
    std::vector<History<Real>> queries;
    queries.reserve(c_.index_heads);
    for (int64_t i = 0; i < c_.index_heads; ++i)
      queries.push_back(keys.QueryOf(B::Part(heads, i, c_.index_dim)));
    Vec head_weights = B::Lin(w.weights_proj, x);
    for (Real& weight : head_weights) weight *= InverseRoot<Real>(c_.index_dim * c_.index_heads);
    head_weights = B::Bf(head_weights);

    const int64_t visible = (p_ + 1) / layer().ratio;
    Vec scores(visible, -kInfinity);
    Real magnitude = 0;
    const auto score = [&](int64_t first, int64_t most) {
      const auto run = std::span(scores).subspan(first, std::min(most, visible - first));
      std::ranges::fill(run, 0);
      Vec dots(run.size());
      Vec magnitudes(tap_ == nullptr ? 0 : run.size());
      for (int64_t i = 0; i < c_.index_heads; ++i) {
        keys.IndexDots(queries[i], first, dots);
        for (Real& dot : dots) dot = dot > 0 ? dot : 0;
        AddScaled(head_weights[i], dots, run);
        if (tap_ != nullptr) AddScaled(std::abs(head_weights[i]), dots, magnitudes);
      }
      for (Real& value : run) value += 0;  // -0 becomes +0.
      for (const Real value : magnitudes) magnitude = std::max(magnitude, value);
    };
    if (layer().uses_candidates) {
      for (const int32_t b : candidates_)
        score(b * c_.candidate_block_size, c_.candidate_block_size);
    } else {
      constexpr int64_t kRun = 4096;  // Any length gives the same scores; this one stays in cache.
      // A tap keeps the runs on one thread, as they then share `magnitude`.
      const int64_t terms = tap_ == nullptr ? kRun * c_.index_heads * c_.index_dim / 16 : 0;
      ForEachOutput(DivideUp(visible, kRun), terms, [&](int64_t run) { score(run * kRun, kRun); });
    }
    SeeScores(scores, magnitude);
    return scores;
  }

  // Experts.

  Vec Experts(const Vec& x) {
    const LayerWeights& w = weights();
    Vec s = B::Times(w.gate, x);
    Vec biased(c_.experts);
    for (int64_t e = 0; e < c_.experts; ++e) {
      s[e] = std::sqrt(Softplus(s[e]));
      biased[e] = s[e] + w.gate_bias.At(0, e);
    }
    SeeScores(biased, 0);
    const auto top = B::Top(c_.experts_per_token, biased);
    const std::vector<int32_t> chosen = SeeIds(Stage::kExpertIds, top.ids, c_.experts_per_token);
    Real total = 0;
    for (const int32_t e : chosen) total += s[e];
    Vec u(c_.experts_per_token);
    for (size_t i = 0; i < chosen.size(); ++i) {
      u[i] = c_.normalise_routes ? s[chosen[i]] / (total + static_cast<Real>(1e-20)) : s[chosen[i]];
      u[i] *= static_cast<Real>(c_.route_scale);
    }
    u = See(Stage::kExpertWeights, u);
    See(Stage::kExpertMargin, {top.margin});

    Vec sum(c_.hidden);
    for (size_t i = 0; i < chosen.size(); ++i)
      AddScaled(1, Expert(w.experts[chosen[i]], x, u[i]), sum);
    AddScaled(1, Expert(w.shared_expert, x, 1), sum);
    return B::Bf(sum);
  }

  Vec Expert(const ExpertWeights& w, const Vec& x, Real u) const {
    const Real limit = c_.swiglu_limit > 0 ? static_cast<Real>(c_.swiglu_limit) : kInfinity;
    Vec a = B::Lin(w.w1, x);
    const Vec b = B::Lin(w.w3, x);
    for (size_t i = 0; i < a.size(); ++i) {
      const Real gate = std::min(a[i], limit);
      a[i] = u * (gate / (1 + Exp(-gate)) * std::clamp(b[i], -limit, limit));
    }
    return B::Lin(w.w2, B::Bf(a));
  }

  // Engram.

  void EngramStep() {
    const EngramWeights& w = weights().engram;
    const auto rows = model_.engram.TableRows(layer().engram, past_.tokens);
    Vec e;
    for (const int32_t row : SeeIds(Stage::kEngramRows, rows, c_.engram_columns())) {
      B::Append(e, B::Row(w.table, row));
    }
    const Vec keys_then_value = B::Lin(w.wkv, e);
    Vec gates;
    for (int64_t i = 0; i < c_.copies; ++i) {
      const Vec key = B::Part(keys_then_value, i, c_.hidden);
      Vec weighted = Copy(i);
      for (int64_t j = 0; j < c_.hidden; ++j) {
        weighted[j] *= Real{w.q_weight.At(i, j)} * w.k_weight.At(i, j);
      }
      const Real inverse = B::InverseRms(Copy(i), c_.norm_eps) * B::InverseRms(key, c_.norm_eps);
      const Real t = Dot(weighted, key) * inverse * InverseRoot<Real>(c_.hidden);
      const Real root = std::sqrt(std::max(std::abs(t), static_cast<Real>(1e-6)));
      gates.push_back(Sigmoid(std::copysign(root, t)));
    }
    gates = See(Stage::kEngramGate, gates);
    const Vec value = B::Part(keys_then_value, c_.copies, c_.hidden);
    for (int64_t i = 0; i < c_.copies; ++i) {
      AddScaled(gates[i], value, std::span(h_).subspan(i * c_.hidden, c_.hidden));
    }
    h_ = See(Stage::kEngramOut, B::Bf(h_));
  }

  // This layer's things.

  const LayerConfig& layer() const { return c_.layers[n_]; }
  const LayerWeights& weights() const { return model_.weights.layers[n_]; }
  const std::vector<float>& frequencies() const {
    return layer().ratio > 0 ? model_.compressed_frequencies : model_.window_frequencies;
  }
  History<Real>& Own(PieceKind kind) { return past_.rows.at({n_, kind}); }
  const History<Real>& OfSource(PieceKind kind) const {
    return past_.rows.at({c_.kv_sources[layer().kv_source], kind});
  }

  Vec Norm(const Matrix& gain, const Vec& x) const { return B::Norm(gain, x, c_.norm_eps); }
  Vec Rot(const Vec& x, int64_t position) const { return B::Rot(x, frequencies(), position); }
  Vec RotHeads(const Vec& heads, int64_t width) const {
    Vec turned;
    for (int64_t i = 0; i * width < std::ssize(heads); ++i) {
      B::Append(turned, Rot(B::Part(heads, i, width), p_));
    }
    return turned;
  }

  // Taps. Each gives back its argument, unless the tap has replaced it.

  Vec See(Stage stage, Vec values) const {
    if (tap_ == nullptr) return values;
    const Site site{stage, n_, Info(stage).axis == Axis::kRows ? p_ / layer().ratio : p_};
    std::vector<float> narrowed(values.begin(), values.end());
    tap_->See(site, narrowed);
    if constexpr (kPublished<Real>) values = narrowed;
    return values;
  }

  std::vector<int32_t> SeeIds(Stage stage, std::vector<int32_t> ids, int64_t width) const {
    if (tap_ == nullptr) return ids;
    ids.resize(width, kNone);
    tap_->See({stage, n_, p_}, ids);
    std::erase(ids, kNone);
    return ids;
  }

  void SeeScores(const Vec& scores, Real magnitude) const {
    if (tap_ == nullptr) return;
    tap_->SeeScores(std::vector<float>(scores.begin(), scores.end()),
                    static_cast<float>(magnitude));
  }

  // Quantises a row and remembers it.
  void Keep(Stage stage, PieceKind kind, const Vec& row) {
    History<Real>& rows = Own(kind);
    const int64_t number = rows.end();
    rows.Append(row);
    if (const Vec seen = See(stage, rows[number]); BitsDiffer(seen, rows[number])) {
      rows.ForgetFrom(number);
      rows.Append(seen);
    }
  }

  static bool BitsDiffer(const Vec& a, const Vec& b) {
    return !std::ranges::equal(BytesOf(a), BytesOf(b));
  }

  const Model& model_;
  const Config& c_;
  Past<Real>& past_;
  int64_t p_;
  Tap* tap_;
  int64_t n_ = 0;  // The layer.
  Vec h_;          // The copies, end to end.
  Vec m_;          // Their reading weights.
  std::vector<int32_t> picks_;
  std::vector<int32_t> candidates_;
  Vec main_;
  const std::vector<Vec>* given_rows_ = nullptr;
};

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_POSITION_H_
