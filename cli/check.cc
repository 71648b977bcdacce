#include "suites/check.h"

#include "cli/command.h"
#include "cli/progress.h"
#include "model/units.h"
#include "suites/faults/faults.h"
#include "suites/outside/check.h"

namespace lockstep::cli {
namespace {

struct CheckFlags {
  ModelFlags model;
  std::vector<std::string> blocks, contexts;
  std::string seed = "0";
  std::string out = ".";
  EngineFlags engine;
  std::string fault;
  double minutes = 0;
  CheckOptions options;
};

}  // namespace

Action CheckCommand(CLI::App& app) {
  const auto flags = std::make_shared<CheckFlags>();
  flags->model.AddModel(app);
  flags->model.AddRevision(app);
  app.add_option("--suites", flags->options.suites,
                 "Of cold, replay, causal, rope, boundary, snapshot, capacity, prefix and random; "
                 "all by default. With --engine, also those of the probes")
      ->delimiter(',');
  app.add_option("--blocks", flags->blocks, "Block sizes; 1,128,256,512 by default")
      ->delimiter(',');
  app.add_option("--contexts", flags->contexts,
                 "Such as 4k,32k,1m: fed if there is time, unless they end in :fed or :planted. By "
                 "default 4k fed, 32k and 1m planted; with --engine, 32k fed")
      ->delimiter(',');
  auto* const minutes =
      app.add_option("--minutes", flags->minutes,
                     "The time to fit into; by default 5, and more to feed a long context");
  app.add_option("--seed", flags->seed, "Of the tokens, the planted states and the random suite")
      ->capture_default_str();
  app.add_option("--fault", flags->fault, "Plant this fault in the engine; see 'faults --list'")
      ->excludes(flags->engine.Add(app));
  app.add_option("--out", flags->out, "The folder for report.json and repro files")
      ->capture_default_str();
  return [flags, minutes](const Knobs& knobs) {
    const Path path = PrepareReport(flags->out);
    CheckOptions options = flags->options;
    options.knobs = knobs;
    options.seed = ParseSeed(flags->seed);
    if (minutes->count() > 0) {
      if (!(flags->minutes > 0 && flags->minutes <= 1e6))
        Refuse("--minutes: must be above 0 and at most a million");
      options.minutes = flags->minutes;
    }
    if (!flags->blocks.empty()) options.blocks.clear();
    for (const std::string& block : flags->blocks)
      options.blocks.push_back(ParseCount(block, "--blocks"));
    for (const std::string& context : flags->contexts)
      options.contexts.push_back(ParseContext(context));
    const SubjectMaker make_subject = EngineWithFault(flags->fault);
    const Model model = flags->model.Open(knobs);

    ProgressLine line;
    options.progress = line.Callback();
    Diagnoser diagnoser(model, make_subject, flags->fault, flags->out, options.least_patience);
    const auto launcher = flags->engine.MakeLauncher(Path(flags->out) / "engine.log");
    CheckReport report = launcher ? CheckOutside(model, *launcher, options, flags->out)
                                  : RunCheck(model, make_subject, options, &diagnoser);
    line.Erase();
    report.command = CommandLine();
    report.fault = flags->fault;
    fmt::print("{}", RenderText(report));
    WriteFile(path, RenderJson(report));
    return report.verdict();
  };
}

}  // namespace lockstep::cli
