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
};

// Has them take turns in each iteration, and returns each one's best work per second. The first is
// the one whose time is reported.
std::vector<double> TimeSideBySide(benchmark::State& state, const std::vector<TimedTask>& tasks);

// Registers a benchmark of this many turns. If it returns false, it shows no figure, and the
// program fails.
void AddComparison(const std::string& name, int turns,
                   const std::function<bool(benchmark::State&)>& body);

// What one core can do: multiply-adds on floats and on bytes that stay in registers, with the
// widest vectors that it has, and reading memory that is far larger than the caches.
TimedTask FmaPeak();
TimedTask BytePeak();
TimedTask Bandwidth();

void AddKernelComparisons(const Knobs& knobs);
void AddEngineComparisons(const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_MICRO_SIDE_BY_SIDE_H_
