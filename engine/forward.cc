#include "engine/forward.h"

#include <algorithm>

#include "engine/watcher.h"

namespace lockstep {
namespace {

// A segment, and where its part of the buffers lies.
struct Part {
  const Segment& segment;
  int64_t number;
  int64_t end;  // One past its last row.

  int64_t length() const { return segment.plan.length; }
  // Those of its rows that are among the last `count` of the pass, which has `total`.
  int64_t Among(int64_t count, int64_t total) const {
    return std::min(length(), end - (total - count));
  }
  // Its last `count` rows of a buffer.
  template <typename T>
  Rows<T> Last(const Rows<T>& buffer, int64_t count) const {
    return buffer.First(end).Last(count);
  }
};

std::vector<Part> PartsOf(const Pass& pass) {
  std::vector<Part> parts;
  parts.reserve(pass.segments.size());
  int64_t end = 0;
  for (const Segment& segment : pass.segments)
    parts.push_back({segment, std::ssize(parts), end += segment.plan.length});
  return parts;
}

// Leaves the rows packed, as a ring holds them. `x8` has been through Q8.
void MakeWindowRows(const Pass& pass, const AttentionWeights& weights, const op::In& x8,
                    const op::Out& turns) {
  const op::Out rows = pass.workspace.window.Last(x8.count);
  pass.backend.Run(op::Product{weights.wkv, 1, true, x8, rows});
  pass.backend.Run(op::Norm{weights.kv_norm, static_cast<float>(pass.config.norm_eps), rows, rows});
  pass.backend.Run(op::Rotate{turns.Last(rows.count), rows.width, false, rows});
  pass.backend.Run(op::Pack{Quantiser::kQ8, rows, pass.workspace.packed_window.Last(rows.count)});
}

// What a layer skips is always the start of the pass. So each step names the tokens that it works
// on by their count, and takes that many rows from the end of its buffers.
class LayerPass {
 public:
  LayerPass(const Pass& pass, std::span<const Part> parts, int64_t layer)
      : pass_(pass),
        parts_(parts),
        c_(pass.config),
        w_(pass.workspace),
        n_(layer),
        layer_(c_.layers[layer]),
        weights_(pass.weights.layers[layer]),
        watcher_(pass, layer),
        length_(parts.back().end),
        inputs_(length_ - pass.first_plan().layers[layer].first_input),
        rows_(length_ - pass.first_plan().layers[layer].first_row),
        queries_(length_ - pass.first_plan().layers[layer].first_query) {}

  void RunLayer() const {
    if (inputs_ == 0) return;
    watcher_.See(Stage::kStreamIn, w_.stream.Last(inputs_));
    if (layer_.engram != kNone) AddEngram();
    KeepInputForDrafts();

    ReadStream(weights_.around_attention, inputs_, Stage::kAttnIn);
    if (layer_.is_kv_source) Compress();
    if (rows_ == 0) return;
    Run(op::Quantise{w_.x.Last(rows_), w_.x8.Last(rows_)});
    MakeWindowRows(pass_, weights_.attention, w_.x8.Last(rows_), turns());
    if (queries_ > 0) MakeQueries();
    for (const Part& part : parts_) Attend(part);
    if (queries_ == 0) return;
    ProjectHeads();
    WriteStream(weights_.around_attention, Stage::kAttnOut,
                {Stage::kAttnPre, Stage::kAttnPost, Stage::kAttnComb});

    ReadStream(weights_.around_experts, queries_, Stage::kMoeIn);
    RunExperts();
    WriteStream(weights_.around_experts, Stage::kMoeOut,
                {Stage::kFfnPre, Stage::kFfnPost, Stage::kFfnComb});
  }

 private:
  void Run(const op::Op& operation) const { pass_.backend.Run(operation); }

  // `x` must already have been through Q8 if the weight is quantised.
  void Lin(const Matrix& weight, const op::In& x, const op::Out& y) const {
    Run(op::Product{weight, 1, true, x, y});
  }
  void Norm(const Matrix& gain, const op::Out& x) const { Run(op::Norm{gain, eps(), x, x}); }
  void Quantise(const op::Out& x) const { Run(op::Quantise{x, x}); }
  const op::Out& turns() const { return layer_.ratio > 0 ? w_.compressed_turns : w_.window_turns; }
  void Rotate(const op::Out& heads, int64_t head_dim, bool back = false) const {
    Run(op::Rotate{turns().Last(heads.count), head_dim, back, heads});
  }
  float eps() const { return static_cast<float>(c_.norm_eps); }
  op::PackedOut OfSource(const Part& part, PieceKind kind) const {
    return part.segment.caches.Table(c_.kv_sources[layer_.kv_source], kind);
  }
  int64_t GroupsOf(const Part& part) const { return DivideUp(part.length(), layer_.ratio); }

  void KeepInputForDrafts() const {
    const auto target = std::ranges::find(c_.draft.targets, n_);
    const int64_t count = length_ - pass_.first_plan().first_context;
    if (target == c_.draft.targets.end() || count == 0) return;
    Run(op::Read{
        w_.stream.Last(count), op::In{pass_.model.mean_reading, count, c_.copies, 0},
        w_.main.Last(count).Columns((target - c_.draft.targets.begin()) * c_.hidden, c_.hidden)});
  }

  void AddEngram() const {
    const EngramWeights& weights = weights_.engram;
    const op::Out looked_up = w_.engram_rows[layer_.engram].Last(inputs_);
    const op::Out projected = w_.keys_then_value.Last(inputs_);
    Quantise(looked_up);
    Lin(weights.wkv, looked_up, projected);
    Run(op::AddEngram{weights.q_weight, weights.k_weight, eps(), projected,
                      w_.engram_gates.Last(inputs_), w_.stream.Last(inputs_)});
    watcher_.See(Stage::kEngramGate, w_.engram_gates.Last(inputs_));
    watcher_.See(Stage::kEngramOut, w_.stream.Last(inputs_));
  }

  void ReadStream(const SublayerWeights& weights, int64_t count, Stage stage) const {
    const op::Out x = w_.x.Last(count);
    Run(op::Read{w_.stream.Last(count), w_.reading.Last(count), x});
    Norm(weights.norm, x);
    watcher_.See(stage, x);
  }

  void WriteStream(const SublayerWeights& weights, Stage output,
                   const std::array<Stage, 3>& mixing_stages) const {
    const op::Out stream = w_.stream.Last(queries_);
    const op::Out mixing = w_.mixing.Last(queries_);
    const int64_t copies = c_.copies;
    Run(op::Product{weights.fn, 1, false, stream, mixing});
    Run(op::Mix{weights.base, weights.scale, copies, c_.sinkhorn_iters, eps(),
                static_cast<float>(c_.hc_eps), stream, mixing});
    watcher_.See(mixing_stages[0], mixing.Columns(0, copies));
    watcher_.See(mixing_stages[1], mixing.Columns(copies, copies));
    watcher_.See(mixing_stages[2], mixing.Columns(2 * copies, copies * copies));
    watcher_.See(output, w_.y.Last(queries_));
    Run(op::Write{w_.y.Last(queries_), mixing, stream, w_.reading.Last(queries_)});
  }

  void Compress() const {
    const CompressorWeights& weights = weights_.compressor;
    const Workspace::SourceInputs& source = w_.sources[layer_.kv_source];
    int64_t groups = 0;
    for (const Part& part : parts_) groups += GroupsOf(part);
    const op::Out latents = w_.latents.First(groups);
    const op::Out keys = w_.keys.First(groups);
    if (layer_.ratio == 1) {
      Lin(weights.wkv, w_.x, latents);
    } else {
      PoolGroups(source, latents);
    }
    Norm(weights.norm, latents);
    Lin(weights.wk, latents, keys);
    Norm(weights.k_norm, keys);

    const op::Out turns = w_.group_turns.First(groups);
    Run(op::Turns{source.row_positions.data, pass_.model.compressed_frequencies, turns});
    const auto keep = [&](const op::Out& rows, Quantiser quantiser, const op::PackedOut& packed,
                          PieceKind kind, Stage stage) {
      Run(op::Rotate{turns, rows.width, false, rows});
      Run(op::Pack{quantiser, rows, packed});
      int64_t first = 0;
      for (const Part& part : parts_) {
        const op::PackedOut own = packed.From(first).First(GroupsOf(part));
        Run(op::Scatter{own, source.rows[first], OfSource(part, kind)});
        watcher_.SeePacked(part.segment, stage, quantiser, rows.width, own,
                           part.segment.plan.sources[layer_.kv_source].rows);
        first += own.count;
      }
    };
    keep(keys, Quantiser::kQ4k, w_.packed_keys.First(groups), PieceKind::kIndexKeys,
         Stage::kIndexK);
    keep(latents, Quantiser::kQ4c, w_.packed_rows.First(groups), PieceKind::kCompressedRows,
         Stage::kCompressedKv);
  }

  void PoolGroups(const Workspace::SourceInputs& source, const op::Out& averages) const {
    const int64_t d = c_.head_dim;
    const op::IdsOut members = source.members.Reshaped(layer_.ratio);
    Run(op::Product{weights_.compressor.wkv, 1, false, w_.x, w_.v_and_g.Columns(0, d)});
    Run(op::Product{weights_.compressor.wgate, 1, false, w_.x, w_.v_and_g.Columns(d, d)});
    int64_t first = 0;
    for (const Part& part : parts_) {
      const op::PackedOut open = OfSource(part, PieceKind::kOpenGroup);
      const op::Out own = part.Last(w_.v_and_g, part.length());
      const int64_t groups = GroupsOf(part);
      Run(op::Pool{own, open.As<float>(), members.From(first).First(groups),
                   averages.From(first).First(groups)});
      Run(op::Scatter{own.As<uint8_t>(), part.Last(source.open_slots, own.count).data, open});
      first += groups;
    }
  }

  void MakeQueries() const {
    const AttentionWeights& weights = weights_.attention;
    const op::Out qr = w_.qr.Last(queries_);
    const op::Out heads = w_.heads.Last(queries_);
    Lin(weights.wq_a, w_.x8.Last(queries_), qr);
    Norm(weights.q_norm, qr);
    Quantise(qr);
    Lin(weights.wq_b, qr, heads);
    Rotate(heads, c_.head_dim);
    watcher_.See(Stage::kQ, heads);
    if (layer_.is_index_source) Pick(qr);
  }

  // The segments take turns in the buffer of joined rows.
  void Attend(const Part& part) const {
    const int64_t rows = part.Among(rows_, length_);
    const int64_t queries = part.Among(queries_, length_);
    if (rows == 0) return;
    const int64_t history = c_.window - 1;
    const op::Out joined = w_.window.First(history + part.length());
    const op::PackedOut packed = part.Last(w_.packed_window, rows);
    const op::PackedOut ring = part.segment.caches.Table(n_, PieceKind::kWindow);
    Run(op::Unpack{Quantiser::kQ8, packed, nullptr, joined.Last(rows)});
    watcher_.See(part.segment, Stage::kWindowKv, joined.Last(rows));
    if (queries > 0) {
      if (part.length() - queries < history) {
        Run(op::Unpack{Quantiser::kQ8, ring, w_.history_slots[part.number * history],
                       joined.First(history)});
      }
      const bool compressed = layer_.ratio > 0;
      Run(op::Attend{weights_.attention.sink, joined, part.Last(w_.window_begin, queries).data,
                     part.Last(w_.window_end, queries).data,
                     compressed ? OfSource(part, PieceKind::kCompressedRows) : op::PackedOut{},
                     compressed ? part.Last(w_.picks, queries) : op::IdsOut{},
                     part.Last(w_.heads, queries)});
    }
    Run(op::Scatter{packed, part.Last(w_.ring_slots, rows).data, ring});
  }

  void ProjectHeads() const {
    const AttentionWeights& weights = weights_.attention;
    const op::Out heads = w_.heads.Last(queries_);
    Rotate(heads, c_.head_dim, true);
    watcher_.See(Stage::kAttnHeads, heads);

    const op::Out low_rank = w_.low_rank.Last(queries_);
    if (pass_.model.revision == Revision::k1017) Quantise(heads);
    Run(op::Product{weights.wo_a, c_.o_groups, true, heads, low_rank});
    Quantise(low_rank);
    Lin(weights.wo_b, low_rank, w_.y.Last(queries_));
  }

  void Pick(const op::In& qr) const {
    using Candidates = op::Pick::Candidates;
    const op::Out queries = w_.index_queries.Last(queries_);
    const op::Out margins = w_.index_margins.Last(queries_);
    Lin(weights_.indexer.wq_b, qr, queries);
    Rotate(queries, c_.index_dim);
    Run(op::Pack{Quantiser::kQ4k, queries.Reshaped(c_.index_dim),
                 w_.packed_queries.Last(queries_ * c_.index_heads)});
    Lin(weights_.indexer.weights_proj, w_.x.Last(queries_), w_.head_weights.Last(queries_));
    const Candidates mode = layer_.makes_candidates  ? Candidates::kMake
                            : layer_.uses_candidates ? Candidates::kUse
                                                     : Candidates::kIgnore;
    for (const Part& part : parts_) {
      const int64_t count = part.Among(queries_, length_);
      if (count == 0) continue;
      Run(op::Pick{w_.packed_queries.First(part.end * c_.index_heads).Last(count * c_.index_heads),
                   part.Last(w_.head_weights, count), OfSource(part, PieceKind::kIndexKeys),
                   c_.index_dim, part.Last(w_.sources[layer_.kv_source].visible, count).data, mode,
                   c_.candidate_block_size, part.Last(w_.candidates, count),
                   part.Last(w_.picks, count), part.Last(w_.index_margins, count)});
    }
    if (layer_.makes_candidates) {
      watcher_.See(Stage::kCandidateBlocks, w_.candidates.Last(queries_));
      watcher_.See(Stage::kCandidateMargin, margins.Columns(2, 1));
    }
    watcher_.See(Stage::kIndexIds, w_.picks.Last(queries_));
    watcher_.See(Stage::kIndexMargin, margins.Columns(0, 1));
    watcher_.See(Stage::kIndexCut, margins.Columns(1, 1));
  }

  void Route() const {
    const op::Out logits = w_.gate_logits.Last(queries_);
    const op::IdsOut chosen = w_.chosen.Last(queries_);
    const op::Out weights = w_.route_weights.Last(queries_);
    Run(op::Product{weights_.gate, 1, false, w_.x.Last(queries_), logits});
    Run(op::Route{weights_.gate_bias, c_.normalise_routes, static_cast<float>(c_.route_scale),
                  logits, chosen, weights, w_.route_margins.Last(queries_)});
    watcher_.See(Stage::kExpertIds, chosen);
    watcher_.See(Stage::kExpertWeights, weights);
    watcher_.See(Stage::kExpertMargin, w_.route_margins.Last(queries_));
    Run(op::AssignSlots{chosen, weights, w_.slot_bounds, w_.slots.Last(queries_),
                        w_.slot_tokens.data, w_.slot_weights.data});
  }

  void RunExperts() const {
    Route();
    const op::Out x8 = w_.x8.Last(queries_);
    const op::Out y = w_.y.Last(queries_);

    Run(op::Quantise{w_.x.Last(queries_), x8});

    const ExpertWeights& shared = weights_.shared_expert;
    Lin(shared.w1, x8, w_.gated.First(queries_));
    Lin(shared.w3, x8, w_.up.First(queries_));
    Run(op::Swiglu{SwigluLimit(c_), nullptr, w_.up.First(queries_), w_.gated.First(queries_)});
    Lin(shared.w2, w_.gated.First(queries_), y);

    const int64_t slots = queries_ * c_.experts_per_token;
    const op::Out routed = w_.routed.First(slots);
    pass_.experts.Run(
        n_, {x8, w_.slot_bounds, w_.slot_tokens.First(slots), w_.slot_weights.First(slots),
             w_.gated.First(slots), w_.up.First(slots), routed});
    Run(op::SumExperts{routed, w_.slots.Last(queries_), y});
  }

  const Pass& pass_;
  std::span<const Part> parts_;
  const Config& c_;
  const Workspace& w_;
  int64_t n_;
  const LayerConfig& layer_;
  const LayerWeights& weights_;
  Watcher watcher_;
  int64_t length_;
  int64_t inputs_;
  int64_t rows_;
  int64_t queries_;
};

void Begin(const Pass& pass, int64_t first) {
  const Workspace& w = pass.workspace;
  pass.backend.Run(
      op::Embed{pass.weights.embed, w.tokens[first], w.stream.From(first), w.reading.From(first)});
  pass.backend.Run(
      op::Turns{w.positions[first], pass.model.window_frequencies, w.window_turns.From(first)});
  if (pass.config.kv_sources.empty()) return;
  pass.backend.Run(op::Turns{w.positions[first], pass.model.compressed_frequencies,
                             w.compressed_turns.From(first)});
}

// Brings the rows whose logits are wanted together, with one operation for each run of them.
void ReadWantedRows(const Pass& pass, std::span<const Part> parts, op::Out to) {
  const Workspace& w = pass.workspace;
  int64_t run = 0;
  for (const Part& part : parts) {
    run += part.length() - part.segment.plan.first_logit;
    const bool goes_on =
        &part != &parts.back() && parts[part.number + 1].segment.plan.first_logit == 0;
    if (run == 0 || goes_on) continue;
    pass.backend.Run(op::Read{part.Last(w.stream, run), part.Last(w.reading, run), to.First(run)});
    to = to.From(std::exchange(run, 0));
  }
}

void End(const Pass& pass, std::span<const Part> parts) {
  const Workspace& w = pass.workspace;
  const op::Out x = w.x.Last(w.logits.count);
  ReadWantedRows(pass, parts, x);
  pass.backend.Run(op::Norm{pass.weights.norm, static_cast<float>(pass.config.norm_eps), x, x});
  pass.backend.Run(op::Product{pass.weights.head, 1, false, x, w.logits});
  const Watcher watcher(pass, kNone);
  int64_t first = 0;
  for (const Part& part : parts) {
    const int64_t count = part.length() - part.segment.plan.first_logit;
    watcher.See(part.segment, Stage::kFinalStream, part.Last(w.stream, count));
    watcher.See(part.segment, Stage::kFinalHidden, x.From(first).First(count));
    watcher.See(part.segment, Stage::kLogits, w.logits.From(first).First(count));
    first += count;
  }
}

// For the last `count` tokens of the pass.
void MakeContextRows(const Pass& pass, std::span<const Part> parts, int64_t count) {
  const Workspace& w = pass.workspace;
  const DraftWeights& weights = pass.model.draft;
  const op::Out main = w.main.Last(count);
  const op::Out x = w.x.Last(count);
  pass.backend.Run(op::Quantise{main, main});
  pass.backend.Run(op::Product{weights.main_proj, 1, true, main, x});
  pass.backend.Run(op::Norm{weights.main_norm, static_cast<float>(pass.config.norm_eps), x, x});
  pass.backend.Run(op::Quantise{x, x});
  for (int64_t s = 0; s < pass.config.draft.stages; ++s) {
    MakeWindowRows(pass, weights.stages.layers[s].attention, x, w.window_turns);
    for (const Part& part : parts) {
      const int64_t own = part.Among(count, parts.back().end);
      if (own == 0) continue;
      pass.backend.Run(op::Scatter{part.Last(w.packed_window, own),
                                   part.Last(w.context_slots, own).data,
                                   part.segment.draft_caches->Table(s, PieceKind::kWindow)});
    }
  }
}

}  // namespace

int64_t Pass::length() const {
  int64_t rows = 0;
  for (const Segment& segment : segments) rows += segment.plan.length;
  return rows;
}

int64_t Pass::logit_rows() const {
  int64_t rows = 0;
  for (const Segment& segment : segments) rows += segment.plan.length - segment.plan.first_logit;
  return rows;
}

void Forward(const Pass& pass) {
  const std::vector<Part> parts = PartsOf(pass);
  const BlockPlan& first = pass.first_plan();
  const int64_t length = parts.back().end;
  if (first.layers.front().first_input < length) Begin(pass, first.layers.front().first_input);
  for (int64_t n = 0; n < pass.config.layer_count(); ++n) LayerPass(pass, parts, n).RunLayer();
  if (pass.logit_rows() > 0) End(pass, parts);
  if (pass.config.has_draft() && first.first_context < length)
    MakeContextRows(pass, parts, length - first.first_context);
}

std::vector<int64_t> ShapeOf(const Pass& pass) {
  std::vector<int64_t> shape = {pass.first_plan().first_context};
  for (const LayerPlan& layer : pass.first_plan().layers)
    shape.insert(shape.end(), {layer.first_input, layer.first_row, layer.first_query});
  for (const Segment& segment : pass.segments)
    shape.insert(shape.end(), {segment.plan.length, segment.plan.first_logit});
  return shape;
}

}  // namespace lockstep
