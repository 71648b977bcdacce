#include "model/synth.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "cli/command.h"
#include "model/presets.h"

namespace lockstep::cli {
namespace {

struct SynthFlags {
  std::string preset, out, tokenizer;
  std::string seed = std::to_string(kDefaultSeed);
  std::vector<std::string> changes;
  bool bfloat16 = false;
};

void ChangeShape(Json& shape, const std::string& change) {
  const size_t equals = change.find('=');
  const std::string key = change.substr(0, equals);
  if (equals == std::string::npos || !shape.contains(key)) {
    std::vector<std::string> keys;
    for (const auto& member : shape.items()) keys.push_back(member.key());
    Refuse(
        "--set: '{}' must be a key, '=' and a JSON value. Other sizes are derived; the keys are {}",
        Excerpt(change), fmt::join(keys, ", "));
  }
  shape[key] = ParseJson(change.substr(equals + 1), "--set " + key);
}

}  // namespace

Action SynthCommand(CLI::App& app) {
  const auto flags = std::make_shared<SynthFlags>();
  app.add_option("PRESET", flags->preset, "toy, toy-draft, skeleton, tall or wide")->required();
  CLI::Option* const out = app.add_option(
      "--out", flags->out, "A new or empty folder. Without it, print the cached preset's folder");
  app.add_option("--seed", flags->seed, "Of the weights")->capture_default_str()->needs(out);
  app.add_option("--set", flags->changes, "Change the shape, as in --set sliding_window=7")
      ->allow_extra_args(false)
      ->needs(out);
  app.add_option("--tokenizer", flags->tokenizer, "A tokenizer.json that gives the vocabulary");
  AddWeightsFormat(app, flags->bfloat16)->needs(out);

  return [flags, out](const Knobs& knobs) {
    Json shape = PresetShape(flags->preset);
    if (out->empty()) {
      fmt::print("{}\n",
                 absolute(ModelFolder(flags->preset, knobs.cache_dir, flags->tokenizer)).string());
      return Verdict::kPass;
    }
    for (const std::string& change : flags->changes) ChangeShape(shape, change);
    DemandEmptyFolder(flags->out);
    WriteSynthetic(shape, ParseSeed(flags->seed), flags->out,
                   {.tokenizer = flags->tokenizer, .bfloat16 = flags->bfloat16});
    fmt::print("{}: wrote {}\n", flags->out, flags->preset);
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
