#include "cli/command.h"
#include "suites/outside/export.h"
#include "suites/outside/plan.h"

namespace lockstep::cli {
namespace {

struct ProbesFlags {
  std::string out, context;
  std::string model = "skeleton";
  std::string seed = "0";
  bool full_far = false;
  CheckOptions options;
};

}  // namespace

Action ProbesCommand(CLI::App& app) {
  const auto flags = std::make_shared<ProbesFlags>();
  app.add_option("--out", flags->out, "A new or empty folder")->required();
  app.add_option("--model", flags->model,
                 "What gives the widths: a preset such as wide, a checkpoint, or a config.json")
      ->capture_default_str();
  app.add_option("--contexts", flags->context, "How far the far probe goes; 64k by default");
  app.add_flag("--full-skeleton", flags->full_far,
               "Put the far probe on the main checkpoint too, and not on one of two layers");
  app.add_option("--seed", flags->seed, "Of the tokens")->capture_default_str();
  AddWeightsFormat(app, flags->options.bfloat16);
  AddWithout(app, flags->options.without_engram);
  return [flags](const Knobs& knobs) {
    CheckOptions options = flags->options;
    options.knobs = OnThisCpu(knobs);
    options.seed = ParseSeed(flags->seed);
    if (!flags->context.empty()) options.contexts = {ParseContext(flags->context)};
    OutsideSettings settings =
        SettingsFor(OpenProbeModel(flags->model, Revision::k1017, knobs), options);
    settings.full_far = flags->full_far;
    DemandEmptyFolder(flags->out);
    const int64_t count = ExportProbes(
        settings, flags->out, [](const std::string& line) { fmt::print(stderr, "{}\n", line); });
    fmt::print("{}: wrote {} probes; README.md there says how to use them\n", flags->out, count);
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
