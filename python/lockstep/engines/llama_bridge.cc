// A C interface to libllama, for llama_cpp.py. It is compiled against the user's own headers, so no
// struct's layout is assumed, and llama.cpp's own parser reads the flags and the LLAMA_ARG_
// variables.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>

#include "arg.h"
#include "build-info.h"
#include "common.h"
#include "llama.h"
#include "speculative.h"

struct Bridge {
  common_params params;
  common_init_result_ptr loaded;
  common_speculative_init_result_ptr draft_head;  // Null without one, as is the drafter.
  common_speculative_ptr drafter;
  std::string error;  // The first that llama.cpp has logged since it was last read.
  std::string error_shown;

  llama_context* context() const { return loaded->context(); }
  llama_context* draft_context() const { return draft_head ? draft_head->context() : nullptr; }
  llama_pos End(llama_seq_id sequence) const {
    return llama_memory_seq_pos_max(llama_get_memory(context()), sequence) + 1;
  }
};

namespace {

// llama.cpp's logger writes from a thread, so its last lines would be lost in a crash.
void Log(ggml_log_level level, const char* text, void* bridge) {
  if (level == GGML_LOG_LEVEL_DEBUG || level == GGML_LOG_LEVEL_CONT) return;
  std::fputs(text, stderr);
  std::string& error = static_cast<Bridge*>(bridge)->error;
  if (level == GGML_LOG_LEVEL_ERROR && error.empty()) error = text;
}

// Removes all positions from `first` on.
bool Truncate(llama_context* context, llama_seq_id sequence, llama_pos first) {
  return llama_memory_seq_rm(llama_get_memory(context), sequence, first, -1);
}

// Whether a cut before token `cut` would part the last `tail` tokens of a sequence.
bool PartsTail(const llama_seq_id* sequences, int32_t count, int32_t cut, int32_t tail) {
  if (cut == count || sequences[cut - 1] != sequences[cut]) return false;
  return cut + tail > count || sequences[cut + tail - 1] != sequences[cut];
}

}  // namespace

extern "C" {

// Null if llama.cpp refuses the flags. It has then said why on standard error.
Bridge* BridgeNew(int argc, char** argv) {
  auto bridge = std::make_unique<Bridge>();
  bridge->params.n_parallel = 0;  // It stays so unless the user gives a number.
  if (!common_params_parse(argc, argv, bridge->params, LLAMA_EXAMPLE_COMPLETION)) return nullptr;
  llama_log_set(Log, bridge.get());
  llama_backend_init();
  llama_numa_init(bridge->params.numa);
  return bridge.release();
}

// The most tokens that one pass will take.
int32_t BridgeUbatch(const Bridge* bridge) {
  const common_params& params = bridge->params;
  return params.n_ubatch == 0 ? params.n_batch : std::min(params.n_batch, params.n_ubatch);
}

// Unless the user has given --parallel, there are `slots` sequences. Each of several gets the
// user's
// --ctx-size, or else `slot_context` tokens. The path of a draft head may be empty.
bool BridgeLoad(Bridge* bridge, int32_t slots, int32_t slot_context, int32_t max_reject,
                const char* draft_path) {
  common_params& params = bridge->params;
  if (params.n_parallel == 0) {
    // A batch must have room for a step of each.
    const auto most = static_cast<int32_t>(llama_max_parallel_sequences());
    params.n_parallel = std::max(std::min({slots, most, params.n_batch}), 1);
    if (params.n_parallel > 1 && params.n_ctx == 0) params.n_ctx = slot_context;
    if (!params.kv_unified) params.n_ctx *= params.n_parallel;
  }
  // As in llama-server, n_rs_seq follows from the longest draft. A ubatch must be longer than a
  // lead with such a draft.
  params.speculative.types = {COMMON_SPECULATIVE_TYPE_DRAFT_DSPARK};
  params.speculative.draft.n_max = std::max(std::min(max_reject, BridgeUbatch(bridge) - 2), 0);
  params.speculative.draft.mparams.path = draft_path;
  bridge->loaded = common_init_from_params(params);
  return bridge->context() != nullptr;
}

// Drafts have `guesses` tokens. They are sampled on the host, where their whole rows then arrive.
bool BridgeLoadDraftHead(Bridge* bridge, int32_t guesses) {
  common_params_speculative& speculative = bridge->params.speculative;
  speculative.draft.n_max = guesses;
  speculative.draft.backend_sampling = false;
  try {
    common_params params = common_base_params_to_speculative(bridge->params);
    bridge->draft_head =
        common_speculative_init_from_params(params, bridge->loaded->model(), bridge->context());
    if (bridge->draft_context() == nullptr) return false;
    speculative.draft.ctx_tgt = bridge->context();
    speculative.draft.ctx_dft = bridge->draft_context();
    bridge->drafter.reset(common_speculative_init(speculative, params.n_parallel));
  } catch (const std::exception& error) {
    bridge->error = error.what();
  }
  return bridge->drafter != nullptr;
}

void BridgeFree(Bridge* bridge) {
  bridge->drafter.reset();
  bridge->draft_head.reset();
  bridge->loaded.reset();
  llama_log_set(nullptr, nullptr);
  delete bridge;
}

const char* BridgeTakeError(Bridge* bridge) {
  bridge->error_shown.clear();
  bridge->error_shown.swap(bridge->error);
  return bridge->error_shown.c_str();
}

const char* BridgeCommit() { return llama_commit(); }

int32_t BridgeVocab(const Bridge* bridge) {
  return llama_vocab_n_tokens(llama_model_get_vocab(bridge->loaded->model()));
}

uint32_t BridgeMaxContext(const Bridge* bridge) { return llama_n_ctx_seq(bridge->context()); }

uint32_t BridgeSlots(const Bridge* bridge) { return llama_n_seq_max(bridge->context()); }

uint32_t BridgeMaxReject(const Bridge* bridge) { return llama_n_rs_seq(bridge->context()); }

// As llama-server clears a slot: the cells are freed, and what they held stays in the buffers.
bool BridgeReset(const Bridge* bridge, llama_seq_id sequence) {
  return Truncate(bridge->context(), sequence, -1) &&
         (!bridge->drafter || Truncate(bridge->draft_context(), sequence, -1));
}

bool BridgeRollback(const Bridge* bridge, llama_seq_id sequence, int32_t count) {
  const llama_pos first = bridge->End(sequence) - count;
  return Truncate(bridge->context(), sequence, first) &&
         (!bridge->drafter || Truncate(bridge->draft_context(), sequence, first));
}

// Each token has its sequence, and whether its logits are wanted. Those of a sequence are adjacent.
// A batch that is longer than --batch-size is cut, as llama.cpp's own programs do, but not among
// the tokens that may be taken back. Returns the status of llama_process().
int32_t BridgeFeed(const Bridge* bridge, int32_t count, const llama_token* tokens,
                   const llama_seq_id* sequences, const bool* wanted, float* logits) {
  llama_context* const context = bridge->context();
  const auto most = static_cast<int32_t>(llama_n_batch(context));
  const auto tail = static_cast<int32_t>(llama_n_rs_seq(context)) + 1;
  const int32_t vocab = BridgeVocab(bridge);
  common_batch batch(context);
  llama_pos position = 0;
  for (int32_t begin = 0, end = 0; begin < count; begin = end) {
    end = std::min(count, begin + most);
    while (PartsTail(sequences, count, end, tail)) --end;
    batch.clear();
    for (int32_t i = begin; i < end; ++i) {
      if (i == 0 || sequences[i] != sequences[i - 1]) position = bridge->End(sequences[i]);
      batch.add(tokens[i], position++, sequences[i], wanted[i]);
    }
    if (const int32_t status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()))
      return status;
    if (bridge->drafter && !common_speculative_process(bridge->drafter.get(), batch)) return -1;
    for (int32_t i = begin; i < end; ++i) {
      if (wanted[i]) logits = std::copy_n(llama_get_logits_ith(context, i - begin), vocab, logits);
    }
  }
  return 0;
}

// Returns the number of guesses, or 0 after a failure. As in llama-server, the rows of the draft's
// places are removed afterwards.
int32_t BridgeDraft(const Bridge* bridge, llama_seq_id sequence, llama_token lead,
                    llama_token* guesses, float* confidence, float* logits) {
  const llama_tokens prompt;  // DSpark does not read it.
  llama_tokens result;
  auto& request = common_speculative_get_draft_params(bridge->drafter.get(), sequence);
  request.drafting = true;
  request.pos0 = bridge->End(sequence);
  request.id_last = lead;
  request.prompt = &prompt;
  request.result = &result;
  common_speculative_draft(bridge->drafter.get());
  request = {};
  llama_context* const context = bridge->draft_context();
  const auto count = static_cast<int32_t>(result.size());
  for (int32_t i = 0; i < count; ++i) {
    guesses[i] = result[i];
    confidence[i] = *llama_get_embeddings_nextn_ith(context, i);
    logits = std::copy_n(llama_get_logits_ith(context, i), BridgeVocab(bridge), logits);
  }
  return Truncate(context, sequence, bridge->End(sequence)) ? count : 0;
}

// The draft head has a context of its own, and so a state of its own.
bool BridgeSave(const Bridge* bridge, llama_seq_id sequence, bool of_draft_head, const char* path) {
  llama_context* const context = of_draft_head ? bridge->draft_context() : bridge->context();
  return llama_state_seq_save_file(context, path, sequence, nullptr, 0) > 0;
}

bool BridgeRestore(const Bridge* bridge, llama_seq_id sequence, bool of_draft_head,
                   const char* path) {
  llama_context* const context = of_draft_head ? bridge->draft_context() : bridge->context();
  llama_token none = 0;  // With a null pointer in its place, no state is loaded.
  size_t count = 0;
  return llama_state_seq_load_file(context, path, sequence, &none, 1, &count) > 0;
}

}  // extern "C"
