// The working memory of a pass. Its size depends on the block's length, never on the position.
#ifndef LOCKSTEP_ENGINE_WORKSPACE_H_
#define LOCKSTEP_ENGINE_WORKSPACE_H_

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "model/config.h"

namespace lockstep {

// A pass has at most this many sequences.
inline constexpr int64_t kMaxSegments = 256;

// Addresses are reserved for the longest block and never change. Unless a comment says otherwise,
// a buffer has a row for each token of the pass.
class Workspace {
 public:
  Workspace(const Config& config, int64_t longest_block, Backend& backend);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Commits the memory for such a pass, and sets every buffer's count of rows.
  void Fit(int64_t length, int64_t logit_rows, int64_t segments = 1);

  // For the longest block, with one row of logits.
  int64_t MostBytes() const;

  // Inputs: the tokens, their rows of each engram table, and the lists of each segment's BlockPlan,
  // end to end.
  struct SourceInputs {
    op::IdsOut visible, open_slots, members, rows, row_positions;
  };
  op::IdsOut tokens, history_slots, positions, window_begin, window_end, ring_slots;
  std::vector<SourceInputs> sources;
  std::vector<op::Out> engram_rows;

  op::Out stream, reading, mixing;
  op::Out x, x8, y;  // A sublayer's input, that after Q8, and its output.
  op::Out keys_then_value, engram_gates;

  op::Out window_turns, compressed_turns;
  op::Out qr, heads, low_rank;
  op::Out window;  // The W - 1 rows before the block, then its own.
  op::PackedOut packed_window;

  op::Out v_and_g, group_turns, latents, keys;
  op::PackedOut packed_rows, packed_keys;

  op::Out index_queries, head_weights, index_margins;
  op::PackedOut packed_queries;  // A row for each head.
  op::IdsOut candidates, picks;

  op::Out gate_logits, route_weights, route_margins;
  op::IdsOut chosen, slots;
  op::IdsOut slot_bounds;  // One more than there are experts.
  op::IdsOut slot_tokens;  // A row for each slot, as are the rest.
  op::Out slot_weights, gated, up, routed;

  op::Out logits;  // Only the rows that are wanted.

  // For the draft head. They have no width without one.
  op::IdsOut context_slots;
  op::Out main;      // The input of each target layer, end to end.
  op::Out features;  // A place's stream as it is read, then its Markov row.
  op::Out confidence;

 private:
  struct Buffer {
    std::unique_ptr<Memory> memory;
    int64_t* count;
    int64_t row_bytes;
    int64_t rows_per_token;
    int64_t extra_rows;
    int64_t rows_per_segment;

    int64_t Rows(int64_t tokens, int64_t segments) const {
      return tokens * rows_per_token + extra_rows + segments * rows_per_segment;
    }
    void Fit(int64_t tokens, int64_t segments) const;
  };

  template <typename T>
  void Add(Rows<T>& rows, int64_t width, int64_t rows_per_token = 1, int64_t extra_rows = 0,
           int64_t rows_per_segment = 0);

  int64_t longest_block_;
  Backend& backend_;
  std::vector<Buffer> buffers_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_WORKSPACE_H_
