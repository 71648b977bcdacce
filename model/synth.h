// Synthetic checkpoints in the released layout.
#ifndef LOCKSTEP_MODEL_SYNTH_H_
#define LOCKSTEP_MODEL_SYNTH_H_

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "base/files.h"
#include "model/config.h"
#include "model/matrix.h"

namespace lockstep {

inline constexpr uint64_t kDefaultSeed = 0;

// Of a whole `text_config`.
Config ConfigOfShape(const nlohmann::json& shape);

// Of one that still lacks the two engram sizes. Those are 1.
Config OutlineOfShape(nlohmann::json shape);

// The stored values of the tensor of this name, then its scales.
using TensorMaker = std::function<std::vector<uint8_t>(const std::string&, const Matrix&)>;

struct SynthOptions {
  int64_t shard_bytes = int64_t{1} << 30;  // Of a file of weights, unless one tensor is larger.
  Path tokenizer{};  // A tokenizer.json that gives the vocabulary, in place of a made-up one.
  // Stores the values of quantised tensors as plain bfloat16, which holds them exactly. That is for
  // other engines: lockstep does not read such a checkpoint.
  bool bfloat16 = false;
};

// Writes the weights and their index, tokenizer.json and the files of synth_config.h into `folder`.
// `shape` is a `text_config`; the two engram sizes that follow from the rest are filled in.
void WriteCheckpoint(nlohmann::json shape, const TensorMaker& tensor, const Path& folder,
                     const SynthOptions& options = {});
// Likewise, with random weights.
void WriteSynthetic(nlohmann::json shape, uint64_t seed, const Path& folder,
                    const SynthOptions& options = {});

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SYNTH_H_
