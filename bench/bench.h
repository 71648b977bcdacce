// Measures one engine.
#ifndef LOCKSTEP_BENCH_BENCH_H_
#define LOCKSTEP_BENCH_BENCH_H_

#include "bench/sampler.h"

namespace lockstep {

// Goes round the rows, so that a slow minute of the machine falls on all of them alike.
BenchReport RunBench(const Model& model, Launcher& launcher, const EngineCommand& engine_command,
                     const BenchOptions& options);

// Which of `count` things is the i-th in a round. Every other round goes backwards, which cancels a
// steady drift.
inline size_t IndexInRound(int64_t round, size_t i, size_t count) {
  return round % 2 == 0 ? i : count - 1 - i;
}

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_BENCH_H_
