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
  // Without it the first round is always finished, and later ones stop at `usual_minutes`.
  std::optional<double> minutes{};
  double usual_minutes = 5;
  uint64_t seed = 0;
  bool probes = true;  // An engine with its own rounding must pass them first.
  Knobs knobs{};
  Path out{};  // For the repro files of probes, and the journal of a sweep.
  decltype(CheckOptions::progress) progress = CheckOptions().progress;

  // Throws an InputError for a context that the model does not have.
  std::vector<BenchRow> Rows(const Config& config) const;
  bool HasTime(int64_t round, double seconds) const {
    return minutes ? seconds < 60 * *minutes : round == 0 || seconds < 60 * usual_minutes;
  }
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_OPTIONS_H_
