
#include "cli/command.h"
#include "cli/progress.h"
#include "faults/faults.h"
#include "faults/search.h"
#include "harness/cases/sensitivity.h"
#include "harness/diagnosis/diagnose.h"
#include "harness/diagnosis/repro_file.h"
#include "suites/outside/replay.h"

namespace lockstep::cli {
namespace {

constexpr double kAnyTime = 1e9;

struct ReproFlags {
  std::string target, model, out;
  bool sound = false;
  EngineFlags engine;
};

// A pass on weights that hide every bug is none.
CaseResult IfWeightsShowBugs(CaseResult result, const Model& model, const Knobs& knobs) {
  if (result.status != Status::kPass || !result.probe.empty()) return result;
  result.detail = WhyLogitsProveNothing(model, knobs);
  if (!result.detail.empty()) result.status = Status::kUndecided;
  return result;
}

Verdict ShowOutcome(std::string_view subject, const CaseResult& result) {
  if (result.status == Status::kFail) {
    fmt::print("FAIL: {}\n{}", subject, FindingText(result.detail, result.location));
  } else if (result.status == Status::kPass) {
    fmt::print("PASS: {} {}\n", subject,
               result.probe.empty() ? fmt::format("gives the {}'s bits", Name(result.against))
                                    : "passes these steps");
  } else {
    fmt::print("UNDECIDED: {}\n", result.detail);
  }
  return VerdictOf({result.status});
}

Verdict Replay(const Model& model, const std::string& fault, const Case& c) {
  const CaseResult result =
      Replayer(model, EngineWithFault(fault), CheckOptions().least_timeout).Run(c, true, kAnyTime);
  return ShowOutcome(fault.empty() ? "the engine" : "the engine with " + fault,
                     IfWeightsShowBugs(result, model, c.knobs));
}

// A probe's case is compared as it was. Any other must give the reference's bits.
Verdict ReplayOn(const EngineFlags& flags, const ProbeModel& model, const Repro& repro) {
  const auto launcher = flags.MakeLauncher("");
  const CaseResult result = ReplayOutside(model, *launcher, repro);
  fmt::print("{}", result.log_end);
  return ShowOutcome("that engine", IfWeightsShowBugs(result, model.model, repro.c.knobs));
}

Verdict ShowFault(const Fault& fault, const ReproFlags& flags, const Knobs& knobs) {
  if (!flags.model.empty() || flags.sound || !flags.engine.command.empty())
    Refuse("--model, --sound and --engine go with a file, not with a fault's name");
  FaultSearchOptions options;
  options.faults = {flags.target};
  options.control = false;
  options.out = flags.out;
  if (!flags.out.empty()) MakeFolder(flags.out);
  options.check.knobs.cache_dir = knobs.cache_dir;
  std::optional<Case> smallest;
  options.found = [&](const Case& c) { smallest = c; };
  ProgressLine line;
  options.check.progress = line.Callback();
  const Model model = ModelFlags().Open(knobs);
  const FaultsReport report = SearchForFaults(model, options);
  const FaultRow& row = report.faults.front();
  line.Erase();
  fmt::print("{}: {}\n\n", fault.name, fault.what);
  if (!row.failure) {
    const Verdict verdict = report.verdict();
    fmt::print("{}: {}\n", UppercaseName(verdict),
               verdict == Verdict::kFail ? "no suite catches it" : row.missing);
    return verdict;
  }
  fmt::print("With the fault planted:\n{}\nThe same steps without it:\n",
             FailureText(*row.failure));
  return smallest ? Replay(model, "", *smallest)
                  : ShowOutcome("the engine", BenchWithFault(model, "", options.check));
}

Verdict ReplayFile(const ReproFlags& flags, const Knobs& knobs) {
  const std::string& path = flags.target;
  if (!flags.out.empty()) Refuse("--out goes with a fault's name, not with a file");
  if (!std::filesystem::exists(path))
    Refuse("{}: neither a repro file nor a fault; 'lockstep faults --list' names those", path);
  Repro repro = ParseRepro(DecodeText(ReadFile(path, kMaxReproBytes)), path);
  Case& c = repro.c;
  c.knobs.cache_dir = knobs.cache_dir;
  if (flags.sound) repro.fault.clear();
  const ScratchFolder scratch;
  ProbeModel opened;
  const Model& model = opened.model;
  try {
    EngineWithFault(repro.fault);
    const bool own = flags.model.empty() && !c.shape.empty();
    const std::string& name = flags.model.empty() ? repro.model : flags.model;
    opened =
        own ? WithWidths(SyntheticModel(c.shape, c.stream.seed, repro.revision, scratch.path()))
        : c.probe.empty() ? WithWidths(OpenModel(name, repro.revision, knobs))
                          : OpenProbeModel(name, repro.revision, knobs);
    c.shape.clear();
    if (!c.probe.empty() && flags.engine.command.empty())
      Refuse("it is a case for an external engine, and needs --engine");
    if (c.probe.empty() && !c.IsValid(model.config()))
      Refuse("its steps go past the model's context of {} tokens", model.config().max_context);
    DemandBackend(c.knobs);
  } catch (const ResourceError&) {
    throw;
  } catch (const InputError& error) {
    Refuse("{}: {}", path, error.what());
  }
  fmt::print("{}: {}\n", path, CaseText(c));
  return flags.engine.command.empty() ? Replay(model, repro.fault, c)
                                      : ReplayOn(flags.engine, opened, repro);
}

}  // namespace

Action ReproCommand(CLI::App& app) {
  const auto flags = std::make_shared<ReproFlags>();
  app.add_option("TARGET", flags->target, "A repro file, or the name of a fault")->required();
  app.add_option("--model", flags->model, "Where the file's checkpoint is on this machine");
  app.add_flag("--sound", flags->sound, "Do not plant the fault that the file names");
  flags->engine.Add(app);
  app.add_option("--out", flags->out, "A folder for a fault's repro file");
  return [flags](const Knobs& knobs) {
    const Fault* const fault = FindFault(flags->target);
    return fault == nullptr ? ReplayFile(*flags, knobs) : ShowFault(*fault, *flags, knobs);
  };
}

}  // namespace lockstep::cli
