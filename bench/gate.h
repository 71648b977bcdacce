// Compares a candidate with a baseline engine, with a stored report, and with goldens.
#ifndef LOCKSTEP_BENCH_GATE_H_
#define LOCKSTEP_BENCH_GATE_H_

#include <optional>
#include <set>

#include "bench/sampler.h"
#include "bench/stored_report.h"

namespace lockstep {

struct GateOptions {
  EngineCommand candidate;
  std::optional<EngineCommand> baseline;
  std::optional<StoredReport> stored;
  std::set<Path> goldens;  // For this build's engine.
  double threshold = 0.05;
};

// A row's two sides run back to back, and take turns at going first. It is done when it is decided.
GateReport RunGate(const Model& model, Launcher& launcher, const GateOptions& gate,
                   const BenchOptions& options);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_GATE_H_
