// The flags that bench, sweep and gate share.
#ifndef LOCKSTEP_CLI_BENCH_FLAGS_H_
#define LOCKSTEP_CLI_BENCH_FLAGS_H_

#include <string>
#include <vector>

#include "bench/sampler.h"
#include "cli/progress.h"
#include "cli/report_flags.h"

namespace lockstep::cli {

struct BenchFlags {
  // What a command does when no flag says otherwise. Contexts that `may_be_planted` are optional.
  explicit BenchFlags(BenchOptions usual) : options(std::move(usual)) {}

  void Add(CLI::App& app, const std::string& repeats_help);
  // Also prepares the folder of the reports.
  BenchOptions Options(const Config& config, const Knobs& knobs, ProgressLine& line) const;
  std::unique_ptr<Launcher> MakeLauncher(bool outside) const;
  // --engine, or else this program's worker.
  EngineCommand Candidate() const;

  BenchOptions options;
  ModelFlags model;
  EngineFlags engine;
  ReportFlags reports{"."};
  std::vector<std::string> rows, blocks, contexts, sequences;
  std::vector<double> acceptances;
  std::string tokens, steps, repeats, seed, fault;
};

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_BENCH_FLAGS_H_
