// What bench, sweep and gate are asked to measure.
#ifndef LOCKSTEP_BENCH_OPTIONS_H_
#define LOCKSTEP_BENCH_OPTIONS_H_

#include <optional>
#include <vector>

#include "reports/bench_report.h"
#include "suites/check_options.h"

namespace lockstep {

struct BenchOptions {
  std::vector<RowKind> kinds;
  std::vector<int64_t> blocks;  // 0 is whatever the engine's knob says.
  std::vector<Context> contexts;
  RowSizes sizes;
  int64_t repeats = 1;
  std::optional<double> minutes{};                  // No run starts after this deadline.
  std::vector<int64_t> sequences = {1, 4, 16};      // Of the row batch.
  std::vector<int64_t> acceptance_percents = {60};  // Of the row speculative.
  // Whether the user chose these, and does not have the defaults.
  bool kinds_named = false, blocks_named = false, contexts_named = false;
  // Numbers the texts of the timed runs, from here up. By default it is drawn at random, so that no
  // cache of an earlier command knows them.
  std::optional<int64_t> first_variant{};
  uint64_t seed = 0;
  bool probes = true;  // An engine with its own rounding must pass them first.
  Knobs knobs{};
  Path out{};  // For the repro files of probes, and the journal of a sweep.
  decltype(CheckOptions::progress) progress = CheckOptions().progress;

  // Throws an InputError for a context that the model does not have.
  std::vector<BenchRow> Rows(const Config& config) const;
  // Makes the rows required that stand for something named, where none of them could run.
  void RequireWhatWasNamed(const std::vector<BenchRow*>& rows) const;
  bool HasTime(double seconds) const { return !minutes || seconds < 60 * *minutes; }
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_OPTIONS_H_
