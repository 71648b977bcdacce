// The named synthetic models.
#ifndef LOCKSTEP_MODEL_PRESETS_H_
#define LOCKSTEP_MODEL_PRESETS_H_

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/files.h"

namespace lockstep {

inline constexpr std::array<std::string_view, 5> kPresets = {"toy", "skeleton", "tall", "wide",
                                                             "toy-draft"};

bool IsPreset(std::string_view name);

// The preset's `text_config`, as WriteSynthetic() takes it.
nlohmann::json PresetShape(std::string_view name);

// The changes to toy that make toy-draft.
nlohmann::json DraftHeadOfToy();

// The released model's: the topology of tall at the widths of wide. It is never written.
nlohmann::json ReleasedShape();

// The folder of `model`, which is a preset's name or a path. A preset is written under `cache` on
// first use, and is the same bytes on every machine. With `tokenizer`, it has that vocabulary.
Path ModelFolder(const std::string& model, const Path& cache, const Path& tokenizer = {});

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_PRESETS_H_
