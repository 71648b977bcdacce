// Compares logits and states bit for bit, and says where they first differ.
#ifndef LOCKSTEP_SUITES_MISMATCH_H_
#define LOCKSTEP_SUITES_MISMATCH_H_

#include <optional>
#include <span>
#include <string>

#include "model/state.h"

namespace lockstep {

// Both hold the rows of the positions from `first` on. A NaN is a mismatch, even in both.
std::optional<std::string> LogitMismatch(std::span<const float> got,
                                         std::span<const float> expected, int64_t first,
                                         int64_t vocab);

// Names the earliest piece that differs.
std::optional<std::string> StateMismatch(const Config& config, const State& got,
                                         const State& expected);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_MISMATCH_H_
