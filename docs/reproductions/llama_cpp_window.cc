// llama.cpp f5e6915: after llama_state_seq_set_data(), a batch can lose its sliding window.
//
//   c++ -std=c++17 llama_cpp_window.cc -Iinclude -Iggml/include -Lbuild/bin -lllama -lggml-base
//   LD_LIBRARY_PATH=build/bin ./a.out deepseek-v4.1.gguf
//
// On the small model below it prints 0.000, 4.188, 0.237 and 0.000. All should be 0.
//
// Any GGUF file of DeepSeek V4.1 should do. In a checkout of lockstep, these commands make one of
// 3 MB. The second runs llama.cpp's own converter, and only names the synthetic pre-tokeniser.
//
//   scripts/lockstep synth skeleton --out small
//   python python/lockstep/engines/llama_convert.py LLAMA_CPP small --outfile deepseek-v4.1.gguf
//
// The window is 128 tokens, so with n_ubatch 512 and without swa_full its cache has 768 cells.
// After 800 tokens the window lies across the cache's end. state_write() saves the cells in their
// order, so a restore puts the newest 32 tokens into cells 0 to 31, and the older 96 behind them.
//
// A next batch of 641 to 767 tokens has two ubatches, and the second wraps round to cell 0.
// llama_kv_cache::prepare() tries both. For the second, apply_ubatch() purges all positions below
// the one that it overwrites, and prepare() then puts back only the cells that were overwritten. So
// the first ubatch runs without the 96 older tokens.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include "llama.h"

namespace {

// Returns the logits of the first token.
std::vector<float> Decode(llama_context* context, llama_pos first, int count) {
  const int vocab = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  llama_batch_ext* const batch = llama_batch_ext_init(context);
  for (llama_pos position = first; position < first + count; ++position) {
    const int index = llama_batch_ext_add_token(batch, 0, 4 + position * 37 % 251);
    llama_batch_ext_set_pos(batch, index, &position);
  }
  llama_batch_ext_set_output_logits(batch, 0, true);
  GGML_ASSERT(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0);
  llama_batch_ext_free(batch);
  const float* const logits = llama_get_logits_ith(context, 0);
  return {logits, logits + vocab};
}

}  // namespace

int main(int argc, char** argv) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_model* const model =
      argc == 2 ? llama_model_load_from_file(argv[1], llama_model_default_params()) : nullptr;
  GGML_ASSERT(model != nullptr && "give the path of a GGUF file");
  llama_context_params params = llama_context_default_params();
  params.n_ctx = 4096;
  params.swa_full = false;  // As in llama-cli and llama-server.
  llama_context* const context = llama_init_from_model(model, params);
  Decode(context, 0, 800);
  std::vector<uint8_t> state(llama_state_seq_get_size(context, 0));
  llama_state_seq_get_data(context, state.data(), state.size(), 0);
  const std::vector<float> expected = Decode(context, 800, 640);
  // The logits of position 800 cannot depend on how many tokens follow it.
  for (const int count : {640, 641, 767, 768}) {
    GGML_ASSERT(llama_state_seq_set_data(context, state.data(), state.size(), 0) > 0);
    const std::vector<float> got = Decode(context, 800, count);
    float largest = 0;
    for (size_t i = 0; i < got.size(); ++i)
      largest = std::max(largest, std::abs(got[i] - expected[i]));
    std::printf("after a restore, in a batch of %d: the logits differ by %.3f\n", count, largest);
  }
  llama_free(context);
  llama_model_free(model);
}
