
#include "bench/bench.h"

#include "cli/bench_flags.h"

namespace lockstep::cli {

Action BenchCommand(CLI::App& app) {
  using enum RowKind;
  const auto flags = std::make_shared<BenchFlags>(
      BenchOptions{{kPrefill, kReplay, kDecode, kSave, kRestore},
                   {1, 128, 256, 512},
                   {{4096}, {32768, true, true}, {1 << 20, true, true}},
                   {},
                   7});
  flags->Add(app, "Runs of each row");
  return [flags](const Knobs& knobs) {
    const Model model = flags->model.Open(knobs);
    ProgressLine line;
    const BenchOptions options = flags->Options(model.config(), knobs, line);
    BenchReport report = RunBench(model, *flags->MakeLauncher(!flags->engine.command.empty()),
                                  flags->Candidate(), options);
    return flags->reports.Publish(report, line);
  };
}

}  // namespace lockstep::cli
