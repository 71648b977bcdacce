// The forms in which tools save config.json, and the things that are mistaken for a checkpoint.
#ifndef LOCKSTEP_MODEL_CONFIG_FORMS_H_
#define LOCKSTEP_MODEL_CONFIG_FORMS_H_

#include <optional>

#include "base/json.h"

namespace lockstep {

// The text model's settings: `text_config`, or the root of a flat file. Throws an InputError that
// names any setting that would change the result and that lockstep lacks.
Field TextSettings(const Field& root);

// The released file has these at the top and under rope_scaling, and Transformers 5 moves them to
// rope_parameters. If several places have one, they must agree.
Field RopeBase(const Field& text, bool compressed);
std::optional<Field> YarnSetting(const Field& text, std::string_view key);
int64_t RotatedChannels(const Field& text, int64_t head_dim);

// If the file or folder is a GGUF conversion or a part of a Hugging Face cache, throws an
// InputError that says what to give instead.
void RefuseLookalikes(const Path& path);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_CONFIG_FORMS_H_
