// Times things side by side. The machine is noisy, so only ratios within one comparison mean much.
#ifndef LOCKSTEP_BENCH_MICRO_SIDE_BY_SIDE_H_
#define LOCKSTEP_BENCH_MICRO_SIDE_BY_SIDE_H_

#include <benchmark/benchmark.h>

#include <functional>
#include <string>
#include <vector>

#include "engine/knobs.h"

namespace lockstep {

struct TimedTask {
  std::function<void()> run;
  double work = 1;                        // In multiply-adds or bytes.
  std::function<void()> prepare = [] {};  // Before each run, and not timed.
  int runs = 1;                           // In each iteration.
};

// Has them take turns in each iteration, and returns each one's best work per second. The first is
// the one whose time is reported.
std::vector<double> TimeSideBySide(benchmark::State& state, const std::vector<TimedTask>& tasks);

// Registers a benchmark of this many turns. If it returns false, it shows no figure, and the
// program fails.
void AddComparison(const std::string& name, int turns,
                   const std::function<bool(benchmark::State&)>& body);

// Reports a share of what the machine can do. One above 1 shows a wrong yardstick, and the program
// then fails.
void ReportShare(benchmark::State& state, const std::string& name, double share);

// What one core can do with an instruction set, on values that stay in registers: fused
// multiply-adds, whatever its products use, and multiply-adds on bytes.
TimedTask FmaPeak(std::string_view isa);
TimedTask ProductPeak(std::string_view isa);
TimedTask BytePeak(std::string_view isa);
// Reading memory that is far larger than the caches.
TimedTask Bandwidth();
void EmptyCaches();

void AddKernelComparisons(const Knobs& knobs);
void AddEngineComparisons(const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_MICRO_SIDE_BY_SIDE_H_
