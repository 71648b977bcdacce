// The verdict grid of a check of lockstep's own engine.
#ifndef LOCKSTEP_REPORTS_CHECK_GRID_H_
#define LOCKSTEP_REPORTS_CHECK_GRID_H_

#include <string>
#include <vector>

#include "reports/check_report.h"

namespace lockstep {

// Of the cases that share a suite, a block size and a context.
struct GridCell {
  std::string verdict =
      "-";  // Or pass, part, skip, undecided or FAIL, with * if not compared with the reference.
  Tone tone = Tone::kPlain;
  bool passed = false;  // Some did, and any others were left out. Only then are there figures.
  double tok_s = 0;
  int64_t peak_bytes = 0;
};

// Their suites and block sizes.
std::vector<CaseLabel> GridRows(const CheckReport& report);
GridCell GridCellOf(const CheckReport& report, const CaseLabel& row, const Reach& column);
std::string ColumnTitle(const Reach& column);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_CHECK_GRID_H_
