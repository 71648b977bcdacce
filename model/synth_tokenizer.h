// A made-up byte-level BPE tokenizer, in which many tokens share an engram class.
#ifndef LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_
#define LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

struct SyntheticTokenizer {
  std::vector<std::string> spellings;  // By token id.
  std::string json;                    // The text of tokenizer.json.
};

// Three special tokens, the 256 bytes, then runs of letters with and without a leading space.
SyntheticTokenizer MakeSyntheticTokenizer(int64_t vocab);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_
