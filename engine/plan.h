// What a block does. Cold prefill, replay and single steps differ only in their plans.
#ifndef LOCKSTEP_ENGINE_PLAN_H_
#define LOCKSTEP_ENGINE_PLAN_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "model/config.h"

namespace lockstep {

// A feed longer than the chunk size is several blocks. All the numbers count positions.
struct BlockRequest {
  int64_t start;
  int64_t length;
  int64_t feed_end;        // The state must be whole there.
  int64_t first_logit;     // Logits are wanted from there to feed_end.
  int64_t max_reject = 0;  // K: each of the sequence's rings has so many spare slots.
};

// Numbers of tokens within the block. The block's length means none.
struct LayerPlan {
  int64_t first_input;  // From here on the layer's input is needed.
  int64_t first_row;    // From here on it makes window rows.
  int64_t first_query;  // From here on it runs whole.
};

// For a kv source of ratio r. A block has room for ceil(length / r) groups, wherever it starts;
// the last may stay unused. The open group keeps position p in slot p mod (r + K).
struct SourcePlan {
  std::vector<int32_t> visible;     // By token: the compressed rows that it sees.
  std::vector<int32_t> open_slots;  // By token: its slot if its group may stay open, or -1.

  std::vector<int32_t> members;        // r for each group: a token, or ~slot of the open group.
  std::vector<int32_t> rows;           // By group: its compressed row, or -1 if it does not close.
  std::vector<int32_t> row_positions;  // By group: the position that turns its row.
};

// A layer's ring keeps position p in slot p mod (W + K). A block attends to the W - 1 rows before
// it, joined with its own, and enters the ring afterwards.
struct BlockPlan {
  int64_t start = 0;
  int64_t length = 0;
  int64_t first_logit = 0;  // A token's number within the block, or its length.
  int64_t lookback = 0;     // Tokens before the block that its n-grams reach.

  std::vector<int32_t> history_slots;  // By row before the block: its ring slot, or -1.
  std::vector<int32_t> positions;      // By token, as are the next three.
  std::vector<int32_t> window_begin;   // The first joined row that it sees.
  std::vector<int32_t> window_end;     // One past the last.
  std::vector<int32_t> ring_slots;     // -1 if a later token of the block takes the slot.

  std::vector<SourcePlan> sources;
  std::vector<LayerPlan> layers;

  // With a draft head, the tokens from this one on get context rows.
  int64_t first_context = 0;
  std::vector<int32_t> context_slots;  // By token: its slot in each stage's ring, or -1.
  bool draft = false;                  // It is of a draft's places, and its layers are stages.
};

BlockPlan PlanBlock(const Config& config, const BlockRequest& request);

// For a draft after `position` tokens, of which the last `context_rows` have rows.
BlockPlan PlanDraft(const Config& config, int64_t position, int64_t context_rows,
                    int64_t max_reject);

// How many tokens before a feed's end the late layers take up their work, if it wants no logits.
int64_t LateLayersReach(const Config& config);

using Planner = std::function<BlockPlan(const Config&, const BlockRequest&)>;

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_PLAN_H_
