// A C interface to libllama, for llama_cpp.py. It is compiled against the user's own headers, so no
// struct's layout is assumed, and llama.cpp's own parser reads the flags and the LLAMA_ARG_
// variables.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "arg.h"
#include "build-info.h"
#include "common.h"
#include "llama.h"

struct Bridge {
  common_params params;
  common_init_result_ptr loaded;
  std::string error;  // The first that llama.cpp has logged since it was last read.
  std::string error_shown;

  llama_context* context() const { return loaded->context(); }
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

}  // namespace

extern "C" {

// Null if llama.cpp refuses the flags. It has then said why on standard error.
Bridge* BridgeNew(int argc, char** argv) {
  auto bridge = std::make_unique<Bridge>();
  if (!common_params_parse(argc, argv, bridge->params, LLAMA_EXAMPLE_COMPLETION)) return nullptr;
  llama_log_set(Log, bridge.get());
  llama_backend_init();
  llama_numa_init(bridge->params.numa);
  return bridge.release();
}

bool BridgeLoad(Bridge* bridge) {
  bridge->loaded = common_init_from_params(bridge->params);
  return bridge->context() != nullptr;
}

void BridgeFree(Bridge* bridge) {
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

// As llama-server clears a slot: the cells are freed, and what they held stays in the buffers.
bool BridgeReset(const Bridge* bridge) {
  return llama_memory_seq_rm(llama_get_memory(bridge->context()), 0, -1, -1);
}

// Writes the logits of the last `rows` tokens. A block that is longer than --batch-size is cut, as
// llama.cpp's own programs do. Returns the status of llama_process().
int32_t BridgeFeed(const Bridge* bridge, const llama_token* tokens, int32_t count, int32_t rows,
                   float* logits) {
  llama_context* const context = bridge->context();
  const std::unique_ptr<llama_batch_ext, decltype(&llama_batch_ext_free)> batch(
      llama_batch_ext_init(context), llama_batch_ext_free);
  const auto most = static_cast<int32_t>(llama_n_batch(context));
  const int32_t vocab = BridgeVocab(bridge);
  llama_pos position = bridge->End(0);
  for (int32_t begin = 0; begin < count; begin += most) {
    const int32_t end = std::min(count, begin + most);
    llama_batch_ext_clear(batch.get());
    for (int32_t i = begin; i < end; ++i, ++position) {
      const int32_t index = llama_batch_ext_add_token(batch.get(), 0, tokens[i]);
      llama_batch_ext_set_pos(batch.get(), index, &position);
      llama_batch_ext_set_output_logits(batch.get(), index, i >= count - rows);
    }
    if (const int32_t status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()))
      return status;
    for (int32_t i = std::max(begin, count - rows); i < end; ++i)
      logits = std::copy_n(llama_get_logits_ith(context, i - begin), vocab, logits);
  }
  return 0;
}

bool BridgeSave(const Bridge* bridge, const char* path) {
  return llama_state_seq_save_file(bridge->context(), path, 0, nullptr, 0) > 0;
}

bool BridgeRestore(const Bridge* bridge, const char* path) {
  llama_token none = 0;  // With a null pointer in its place, no state is loaded.
  size_t count = 0;
  return llama_state_seq_load_file(bridge->context(), path, 0, &none, 1, &count) > 0;
}

}  // extern "C"
