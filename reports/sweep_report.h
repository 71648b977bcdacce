// The result of `lockstep sweep`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_SWEEP_REPORT_H_
#define LOCKSTEP_REPORTS_SWEEP_REPORT_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "reports/bench_report.h"

namespace lockstep {

// A value for each variable, in the order of the command line.
using Assignments = std::vector<std::pair<std::string, std::string>>;
// "A=1 B=2", fit for a shell.
std::string AssignmentsText(const Assignments& assignments);

struct Setting {
  Assignments assignments;
  std::vector<BenchRow> rows;

  // The first row that failed or else, of those that the engine could have run, is not right.
  const BenchRow* FirstNotRight() const;
  bool right() const;
  Status status() const;

  // These need a setting that is right. By round: the tokens of all rows over the time of all.
  std::vector<double> Rates() const;
  Interval Rate() const { return MedianInterval(Rates(), 0.95); }
  int64_t Most(int64_t Sample::*bytes) const;
};

struct SweepReport : Measurement {
  std::vector<Setting> settings;
  int64_t max_memory_bytes = 0;  // 0 for no limit.

  // Whether any setting uses a device. Memory is then that of the device, for all of them.
  bool on_device = false;

  int64_t MemoryOf(const Setting& setting) const;

  // These give numbers of settings. The front goes by whole mebibytes.
  std::vector<size_t> Front() const;
  // The fastest that is right and within the limit.
  std::optional<size_t> Best() const;
  // Those within the limit that the best has not been shown to beat.
  std::vector<size_t> TooClose() const;

  // A pass: every setting ran and was right, and one is within the limit.
  Verdict verdict() const;
};

nlohmann::json JsonOf(const SweepReport& report);
Document DocumentOf(const SweepReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_SWEEP_REPORT_H_
