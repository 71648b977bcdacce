#include "suites/own/check.h"

#include "base/units.h"
#include "bench/sampler.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/report_flags.h"
#include "faults/faults.h"
#include "harness/protocol/worker.h"
#include "suites/outside/check.h"

namespace lockstep::cli {
namespace {

struct CheckFlags {
  ModelFlags model;
  std::vector<std::string> blocks, contexts;
  std::string seed = "0";
  ReportFlags reports{"."};
  EngineFlags engine;
  std::string fault;
  std::optional<double> budget;

  CheckOptions options;
};

}  // namespace

Action CheckCommand(CLI::App& app) {
  const auto flags = std::make_shared<CheckFlags>();
  const CLI::Option* const model_flag = flags->model.AddModel(app)->description(
      "A checkpoint folder, or a preset: toy, toy-draft, skeleton, tall or wide. With --engine it "
      "gives the "
      "probes' widths, may be a config.json, and is skeleton by default");
  flags->model.AddRevision(app);
  app.add_option("--suites", flags->options.suites,
                 "Of cold, replay, causal, rope, boundary, snapshot, capacity, prefix, graphs, "
                 "shards, batch, rollback, draft and random; "
                 "all by default. With --engine, also those of the probes")
      ->delimiter(',');
  app.add_option("--blocks", flags->blocks, "Block sizes; 1,128,256,512 by default")
      ->delimiter(',');
  app.add_option(
         "--contexts", flags->contexts,
         "Such as 4k,32k,1m: fed unless the model is too large, or as :fed or :planted says. By "
         "default 4k fed, 32k and 1m planted; with --engine, 64k fed")
      ->delimiter(',');
  AddMinutes(app, flags->options.minutes,
             "A deadline, after which the rest is undecided; none by default");
  AddMinutes(app, flags->budget,
             "The work to plan for a large model, in minutes on two cores; 5 by default",
             "--budget");
  app.add_flag("--fail-fast", flags->options.fail_fast, "Stop at the first failure");
  app.add_option("--seed", flags->seed, "Of the tokens, the planted states and the random suite")
      ->capture_default_str();
  CLI::Option* const engine_flag = flags->engine.Add(app)->excludes("--budget");
  app.add_option("--fault", flags->fault, "Plant this fault in the engine; see 'faults --list'")
      ->excludes(engine_flag);
  AddWithout(app, flags->options.without_engram)->needs(engine_flag);
  AddWeightsFormat(app, flags->options.bfloat16)->needs(engine_flag);
  flags->reports.Add(app, "The folder for reports and repro files");
  return [flags, model_flag](const Knobs& knobs) {
    flags->reports.Prepare();
    const Path out = flags->reports.folder;
    CheckOptions options = flags->options;
    options.knobs = knobs;
    options.seed = ParseSeed(flags->seed);
    options.budget_minutes = flags->budget.value_or(options.budget_minutes);
    options.blocks_named = !flags->blocks.empty();
    if (options.blocks_named) options.blocks.clear();
    for (const std::string& block : flags->blocks)
      options.blocks.push_back(ParseCount(block, "--blocks"));
    for (const std::string& context : flags->contexts)
      options.contexts.push_back(ParseContext(context));
    const SubjectMaker make_subject = EngineWithFault(flags->fault);
    const bool own = flags->engine.command.empty();
    const std::string name = own || !model_flag->empty() ? flags->model.model : "skeleton";
    const ProbeModel opened =
        own ? WithWidths(flags->model.Open(knobs))
            : OpenProbeModel(name, ParseRevision(flags->model.revision), knobs);
    const Model& model = opened.model;

    ProgressLine line;
    options.progress = line.Callback();
    options.say = [&line](const std::string& text) { line.Print(text); };
    Diagnoser diagnoser(model, make_subject, flags->fault, out, options.least_timeout);
    EngineFlags engine = flags->engine;
    if (engine.command.empty()) DemandBackend(knobs);
    const bool inexact = engine.command.empty() && !knobs.exact();
    if (inexact) {
      fmt::print(stderr,
                 "lockstep: DSV41_GEMM=cublas is not exact, so it is checked as with --engine\n");
      engine.command = OwnWorker(model.revision, flags->fault).command;
    }
    const auto launcher =
        engine.MakeLauncher(engine.command.empty() ? Path() : flags->reports.EngineLogFile());
    if (launcher) options.knobs = OnThisCpu(knobs);
    CheckReport report = launcher ? CheckOutside(opened, *launcher, options, out)
                                  : RunCheck(model, make_subject, options, &diagnoser);
    line.Erase();
    report.command = CommandLine();
    report.fault = flags->fault;
    if (inexact) {
      report.engine_command = "lockstep " + WorkerArguments(model.revision, flags->fault);
      report.notes.emplace_back(
          "DSV41_GEMM=cublas is not exact, so the engine was checked as an external one is.");
    }
    flags->reports.Write(JsonOf(report), DocumentOf(report), "\n" + RenderText(report));
    if (report.interrupted) throw Interrupted();
    return report.verdict();
  };
}

}  // namespace lockstep::cli
