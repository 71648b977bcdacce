// The variables of a sweep, and their values.
#ifndef LOCKSTEP_BENCH_AXES_H_
#define LOCKSTEP_BENCH_AXES_H_

#include <string>
#include <vector>

#include "reports/sweep_report.h"

namespace lockstep {

inline constexpr size_t kMostSettings = 4096;

// The product of axes such as "NAME=1,128", "NAME=1..4", "NAME=0..64+16" and "NAME=512..4k*2". The
// last one changes fastest. `\,` is a comma within a value.
std::vector<Assignments> ParseAxes(const std::vector<std::string>& axes);

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_AXES_H_
