// The indexer as one would first write it with 8-bit vector instructions: a baseline.
#ifndef LOCKSTEP_BENCH_MICRO_ROW_BY_ROW_H_
#define LOCKSTEP_BENCH_MICRO_ROW_BY_ROW_H_

#include <vector>

#include "kernels/ops.h"

namespace lockstep {

// It takes one key at a time, and sums across the vector for each group of each head. Keys and
// queries are unpacked beforehand, and it selects with a heap.
class RowByRow {
 public:
  explicit RowByRow(const op::Pick& pick);

  void Run();
  const std::vector<int32_t>& picks() const { return picks_; }

 private:
  struct Unpacked {
    explicit Unpacked(const op::PackedIn& rows, int64_t width);
    std::vector<int8_t> values;  // Doubled.
    std::vector<float> scales;
  };

  op::Pick pick_;
  Unpacked queries_, keys_;
  std::vector<int32_t> picks_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_MICRO_ROW_BY_ROW_H_
