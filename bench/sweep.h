// Measures one engine under many settings.
#ifndef LOCKSTEP_BENCH_SWEEP_H_
#define LOCKSTEP_BENCH_SWEEP_H_

#include "bench/sampler.h"
#include "reports/sweep_report.h"

namespace lockstep {

// Each round runs every setting once. Samples go to a journal in the options' folder, from which
// the same sweep goes on. `finished` is given the report, and the journal is removed after that
// unless time ran out.
void RunSweep(const Model& model, Launcher& launcher, const EngineCommand& engine_command,
              const std::vector<Assignments>& settings, const BenchOptions& options,
              const std::function<void(SweepReport&)>& finished);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_SWEEP_H_
