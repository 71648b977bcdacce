#include "suites/outside/checkpoint.h"

#include <algorithm>

#include "base/digest.h"
#include "model/config_forms.h"
#include "model/presets.h"
#include "suites/probes/checkpoints.h"

namespace lockstep {
namespace {

bool HasWeights(const Path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(
      std::filesystem::directory_iterator(folder, unreadable),
      [](const auto& entry) { return entry.path().extension() == ".safetensors"; });
}

}  // namespace

ProbeModel OpenProbeModel(const std::string& name, Revision revision, const Knobs& knobs) {
  const Model widths_only{name, nullptr, revision};
  if (name == "skeleton" || name == "wide") return {widths_only, OutlineOfShape(PresetShape(name))};
  std::error_code absent;
  if (!IsPreset(name) && (name.ends_with(".json") || std::filesystem::exists(name, absent))) {
    RefuseLookalikes(name);
    if (!std::filesystem::is_directory(name, absent)) return {widths_only, ReadConfig(name)};
    if (!HasWeights(name)) return {widths_only, ReadConfig(Path(name) / "config.json")};
  }
  return WithWidths(OpenModel(name, revision, knobs));
}

Path TestCheckpoint::Cached(const Path& cache) const {
  if (given) return given->checkpoint->folder();
  const std::string key = fmt::format("{} {} {}", kProbeVersion, bfloat16, DumpJson(shape));
  Path folder =
      cache / "probes" / fmt::format("{}-{:.12}", name, Hex(Hasher().Add(BytesOf(key)).Finish()));
  MakeOnce(folder, [&](const Path& draft) { Write(draft); });
  return folder;
}

void TestCheckpoint::Write(const Path& folder) const {
  design().Write(folder, {.bfloat16 = bfloat16});
}

Model TestCheckpoint::ForExpectedLogits(const Path& folder, const Path& scratch,
                                        Revision revision) const {
  if (given) return *given;
  const bool same = !narrowed && !bfloat16;
  if (!same) (narrowed ? narrowed : design)().Write(scratch);
  return {name, std::make_shared<const Checkpoint>(same ? folder : scratch), revision};
}

}  // namespace lockstep
