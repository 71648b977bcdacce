// The configuration files of a synthetic checkpoint. lockstep reads only config.json; the other
// files are for other engines.
#ifndef LOCKSTEP_MODEL_SYNTH_CONFIG_H_
#define LOCKSTEP_MODEL_SYNTH_CONFIG_H_

#include <cstdint>
#include <span>
#include <string>

#include "base/json.h"
#include "model/config.h"

namespace lockstep {

// config.json, with every key of the released one. `shape` is its `text_config`, less the token id
// that follows from the vocabulary. Only `vocab_size` is validated here.
Json ConfigJson(Json shape);

// inference/config.json: the same settings in the flat form that the vendor's code reads.
Json InferenceConfigJson(const Json& config_json);

// tokenizer_config.json. `spellings` is the vocabulary, by token id.
Json TokenizerConfigJson(const Config& config, std::span<const std::string> spellings);

// engram.json: the constants that lockstep derives. `classes` is the class of each token.
Json EngramJson(const Config& config, std::span<const int32_t> classes);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SYNTH_CONFIG_H_
