// Compares what a timed run gave with the expected results.
#ifndef LOCKSTEP_BENCH_RUN_CHECKS_H_
#define LOCKSTEP_BENCH_RUN_CHECKS_H_

#include <optional>
#include <vector>

#include "bench/expected_results.h"

namespace lockstep {

// Each of these makes `sample` wrong, unless it is already.

void MarkWrong(Sample& sample, const std::string& detail, const Location& location = {});

// For an engine in lockstep's arithmetic. It also sets the sample's digest.
void CheckBits(const Config& config, ExpectedResults& expected_results, const RunInput& input,
               std::span<const float> logits, const State& state, Sample& sample);

// For an engine with its own rounding. It sees only gross errors, in the logits of `ids` or,
// without any, in all.
void CheckAgainstNoise(const Config& config, ExpectedResults& expected_results,
                       const RunInput& input, std::span<const float> logits,
                       std::span<const float> logits_after, std::span<const int32_t> ids,
                       Sample& sample);

// What the engine says that it reused and computed, against what it had seen and what it counted.
void CheckCounts(const RunInput& input, Sample& sample);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_RUN_CHECKS_H_
