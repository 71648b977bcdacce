#include "engine/workspace.h"

#include "base/error.h"

namespace lockstep {

template <typename T>
void Workspace::Add(Rows<T>& rows, int64_t width, int64_t rows_per_token, int64_t extra_rows,
                    int64_t rows_per_segment) {
  Buffer buffer{nullptr,        &rows.count, width * int64_t{sizeof(T)},
                rows_per_token, extra_rows,  rows_per_segment};
  buffer.memory = backend_.Reserve(buffer.Rows(longest_block_, kMaxSegments) * buffer.row_bytes);
  rows = {reinterpret_cast<T*>(buffer.memory->data()), 0, width, width};
  buffers_.push_back(std::move(buffer));
}

Workspace::Workspace(const Config& config, int64_t longest_block, Backend& backend)
    : sources(config.kv_sources.size()),
      engram_rows(config.engram_layers.size()),
      longest_block_(longest_block),
      backend_(backend) {
  const Config& c = config;
  for (op::IdsOut* list : {&tokens, &positions, &window_begin, &window_end, &ring_slots})
    Add(*list, 1);
  Add(history_slots, 1, 0, 0, c.window - 1);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    SourceInputs& s = sources[i];
    for (op::IdsOut* list : {&s.visible, &s.open_slots, &s.rows, &s.row_positions}) Add(*list, 1);
    Add(s.members, 1, 1, 0, c.SourceRatio(i) - 1);
  }
  for (op::Out& rows : engram_rows) Add(rows, c.engram_columns() * c.engram_dim);

  Add(stream, c.copies * c.hidden);
  Add(reading, c.copies);
  Add(mixing, c.mix_width());
  for (op::Out* rows : {&x, &x8, &y}) Add(*rows, c.hidden);
  Add(keys_then_value, engram_rows.empty() ? 0 : (c.copies + 1) * c.hidden);
  Add(engram_gates, c.copies);

  for (op::Out* rows : {&window_turns, &compressed_turns, &group_turns}) Add(*rows, 2 * c.rope_dim);
  Add(qr, c.q_rank);
  Add(heads, c.heads * c.head_dim);
  Add(low_rank, c.o_groups * c.o_rank);
  Add(window, c.head_dim, 1, c.window - 1);
  Add(packed_window, PackedBytes(Quantiser::kQ8, c.head_dim));

  Add(v_and_g, 2 * c.head_dim);
  Add(latents, c.head_dim);
  Add(keys, c.index_dim);
  Add(packed_rows, PackedBytes(Quantiser::kQ4c, c.head_dim));
  Add(packed_keys, PackedBytes(Quantiser::kQ4k, c.index_dim));

  Add(index_queries, c.index_heads * c.index_dim);
  Add(head_weights, c.index_heads);
  Add(index_margins, 3);
  Add(packed_queries, PackedBytes(Quantiser::kQ4k, c.index_dim), c.index_heads);
  Add(candidates, c.candidate_blocks);
  Add(picks, c.index_topk);

  const int64_t k = c.experts_per_token;
  Add(gate_logits, c.experts);
  Add(route_weights, k);
  Add(route_margins, 1);
  Add(chosen, k);
  Add(slots, k);
  Add(slot_bounds, 1, 0, c.experts + 1);
  Add(slot_tokens, 1, k);
  Add(slot_weights, 1, k);
  Add(gated, c.expert_dim, k);
  Add(up, c.expert_dim, k);
  Add(routed, c.hidden, k);

  Add(logits, c.vocab);

  if (!c.has_draft()) return;
  Add(context_slots, 1);
  Add(main, std::ssize(c.draft.targets) * c.hidden);
  Add(features, RoundUp(c.hidden + c.draft.markov_rank, kGroup));
  Add(confidence, 1);
}

void Workspace::Buffer::Fit(int64_t tokens, int64_t segments) const {
  memory->Commit(Rows(tokens, segments) * row_bytes);
  *count = Rows(tokens, segments);
}

void Workspace::Fit(int64_t length, int64_t logit_rows, int64_t segments) {
  LOCKSTEP_ASSERT(logit_rows <= length && length <= longest_block_ && segments <= kMaxSegments);
  for (const Buffer& buffer : buffers_)
    buffer.Fit(buffer.count == &logits.count ? logit_rows : length, segments);
}

int64_t Workspace::MostBytes() const {
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers_) {
    bytes += buffer.Rows(buffer.count == &logits.count ? 1 : longest_block_, 1) * buffer.row_bytes;
  }
  return bytes;
}

}  // namespace lockstep
