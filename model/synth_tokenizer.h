// A made-up byte-level BPE tokenizer, in which many tokens share an engram class.
#ifndef LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_
#define LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_

#include <cstdint>

#include "model/token_classes.h"

namespace lockstep {

// Three special tokens, the 256 bytes, then runs of letters with and without a leading space.
TokenizerFile MakeSyntheticTokenizer(int64_t vocab);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SYNTH_TOKENIZER_H_
