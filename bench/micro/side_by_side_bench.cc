#include <cblas.h>

#include <algorithm>

#include "base/error.h"
#include "base/stopwatch.h"
#include "bench/micro/side_by_side.h"
#include "harness/subject/provenance.h"
#include "reports/provenance.h"

namespace lockstep {
namespace {

int wrong_races = 0;

int RunRaces(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  std::vector<std::string> warnings;
  const Knobs knobs = ReadKnobs(ProcessEnvironment(), warnings);
  benchmark::AddCustomContext("commit", std::string(Commit()));
  benchmark::AddCustomContext("cpu", CpuName());
  benchmark::AddCustomContext("isa", IsaOf(knobs));
  for (const char* const name : {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}) {
    if (ProcessEnvironment().contains(name))
      Refuse("{} would hold OpenBLAS back; unset it, as scripts/bench-kernels does", name);
  }
  benchmark::AddCustomContext("openblas", openblas_get_config());
  AddKernelComparisons(knobs);
  AddEngineComparisons(knobs);
  const size_t ran = benchmark::RunSpecifiedBenchmarks();
  return wrong_races > 0 ? 1 : ran == 0 ? 3 : 0;
}

}  // namespace

std::vector<double> TimeSideBySide(benchmark::State& state, const std::vector<TimedTask>& tasks) {
  std::vector<double> rates(tasks.size());
  while (state.KeepRunning()) {
    for (size_t i = 0; i < tasks.size(); ++i) {
      for (int run = 0; run < tasks[i].runs; ++run) {
        tasks[i].prepare();
        const Stopwatch stopwatch;
        tasks[i].run();
        const double seconds = stopwatch.seconds();
        if (i == 0) state.SetIterationTime(seconds);
        rates[i] = std::max(rates[i], tasks[i].work / seconds);
      }
    }
  }
  return rates;
}

void ReportShare(benchmark::State& state, const std::string& name, double share) {
  state.counters[name] = share;
  if (share <= 1) return;
  ++wrong_races;
  state.SkipWithError(
      fmt::format("{} is {:.2f}, which cannot be; is the machine busy?", name, share).c_str());
}

void AddComparison(const std::string& name, int turns,
                   const std::function<bool(benchmark::State&)>& body) {
  const auto run = [body](benchmark::State& state) {
    if (body(state)) return;
    ++wrong_races;
    state.SkipWithError("FAIL: what was timed gave the wrong bits");
  };
  benchmark::RegisterBenchmark(name.c_str(), run)
      ->Iterations(turns)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    return lockstep::RunRaces(argc, argv);
  } catch (const lockstep::InputError& error) {
    fmt::print(stderr, "lockstep: {}\n", error.what());
    return 2;
  }
}
