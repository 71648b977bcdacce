// Where two traces part.
#ifndef LOCKSTEP_GOLDEN_COMPARE_H_
#define LOCKSTEP_GOLDEN_COMPARE_H_

#include <optional>
#include <string>
#include <vector>

#include "golden/trace.h"

namespace lockstep {

// The one rule of equality without a tolerance: the same bits, and no NaN.
inline bool SameBits(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) && a == b;
}

// A value to nine digits, and its bits.
std::string Spell(float value);

struct DatasetDifference {
  std::string name;
  std::string first;  // Where the first difference is, with both values.
  int64_t values = 0;
  int64_t differing = 0;
  double largest = 0;
};

struct TraceDifference {
  // Those that differ, in order of computation: by position, then layer, then stage.
  std::vector<DatasetDifference> datasets;
  int64_t compared_datasets = 0;  // Besides the tokens.
  int64_t compared_values = 0;
  double largest = 0;
  std::vector<std::string> unmatched;  // In only one trace, or at other positions in each.
};

// Rows are matched by position. With a tolerance, floats may differ by that much; integers never.
TraceDifference CompareTraces(const Trace& a, const Trace& b, std::optional<double> tolerance = {});

}  // namespace lockstep

#endif  // LOCKSTEP_GOLDEN_COMPARE_H_
