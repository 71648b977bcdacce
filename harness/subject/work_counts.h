// Counts the work that an engine does. Unlike its time, that is the same on every run.
#ifndef LOCKSTEP_HARNESS_SUBJECT_WORK_COUNTS_H_
#define LOCKSTEP_HARNESS_SUBJECT_WORK_COUNTS_H_

#include <memory>

#include "engine/seams.h"
#include "reports/bench_row.h"

namespace lockstep {

struct WorkCounts {
  int64_t tokens = 0;
  int64_t blocks = 0;
  int64_t operations = 0;
  // Packed, with their scales. A block counts as many experts as it has slots, up to all.
  int64_t weight_bytes = 0;
  // Multiply-adds. Those of the indexer are of 8-bit integers, and count whole candidate blocks.
  int64_t product_macs = 0;
  int64_t attention_macs = 0;
  int64_t index_macs = 0;

  Counts ByName() const;
};

// `seams`, but adding to `work` as the engine runs.
Seams Counting(Seams seams, const std::shared_ptr<WorkCounts>& work);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_SUBJECT_WORK_COUNTS_H_
