
#include "bench/gate.h"

#include "cli/bench_flags.h"
#include "harness/traces/goldens.h"

namespace lockstep::cli {
namespace {

struct GateFlags {
  std::string baseline, stored;
  std::vector<std::string> goldens;
  double percent = 100 * GateOptions().threshold;
};

// The stored report decides what the flags leave open.
void Load(const std::string& path, const CLI::App& app, BenchFlags& flags, GateOptions& gate) {
  for (const Path& file : flags.reports.Files()) {
    std::error_code missing;
    if (equivalent(file, Path(path), missing))
      Refuse("{}: this run's report would replace it; give another --out", path);
  }
  const StoredReport& stored = gate.stored.emplace(path);
  stored.Adopt(flags.options);
  if (app.count("--model") == 0) flags.model.model = stored.model();
  if (app.count("--revision") == 0) flags.model.revision = stored.revision();
}

}  // namespace

Action GateCommand(CLI::App& app) {
  using enum RowKind;
  const auto flags = std::make_shared<BenchFlags>(
      BenchOptions{{kPrefill, kReplay, kDecode}, {1, 128, 256, 512}, {{4096}}, {}, 100});
  const auto own = std::make_shared<GateFlags>();
  app.add_option(
      "--baseline", own->baseline,
      "A shell command that starts the engine to compare with, such as 'old/lockstep worker'");
  app.add_option("--stored", own->stored,
                 "A report.json of bench or gate, whose bits, bytes and work must come out again");
  app.add_option("--threshold", own->percent, "The least change of speed that counts, in percent")
      ->capture_default_str();
  flags->Add(app, "Most pairs of runs for a row");
  app.add_option("--goldens", own->goldens,
                 "Goldens, or folders of them, in place of the standard ones; or 'none'")
      ->excludes("--engine");
  app.get_option("--timeout")->remove_needs(app.get_option("--engine"));
  return [flags, own, &app](const Knobs& knobs) {
    if (own->baseline.empty() && own->stored.empty())
      Refuse("gate needs --baseline, --stored or both (see --help)");
    if (!(own->percent > 0 && own->percent < 100))
      Refuse("--threshold: must be above 0 and below 100");
    GateOptions gate;
    gate.threshold = own->percent / 100;
    if (!own->stored.empty()) Load(own->stored, app, *flags, gate);
    if (!own->baseline.empty()) gate.baseline = {own->baseline};
    gate.candidate = flags->Candidate();
    const bool outside = !flags->engine.command.empty();
    if (!knobs.exact() && !own->goldens.empty() && own->goldens != std::vector<std::string>{"none"})
      Refuse("--goldens: DSV41_GEMM is cublas, which is not exact, so it cannot match a golden");
    // With a deadline, that ends a row that stays undecided.
    if (flags->options.minutes) flags->options.repeats = 1000;
    if (!outside && knobs.exact() && own->goldens != std::vector<std::string>{"none"}) {
      std::vector<std::string> empty;
      gate.goldens =
          GoldenFiles(own->goldens.empty() ? std::vector{StandardGoldens()} : own->goldens, empty);
      if (!empty.empty()) Refuse("--goldens: no .h5 file was found in {}", empty.front());
    }
    const Model model = flags->model.Open(knobs);
    ProgressLine line;
    const BenchOptions options = flags->Options(model.config(), knobs, line);
    GateReport report =
        RunGate(model, *flags->MakeLauncher(outside || gate.baseline), gate, options);
    report.stored = own->stored;
    return flags->reports.Publish(report, line);
  };
}

}  // namespace lockstep::cli
