// The result of `lockstep gate`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_GATE_REPORT_H_
#define LOCKSTEP_REPORTS_GATE_REPORT_H_

#include <optional>
#include <string>
#include <vector>

#include "reports/bench_report.h"

namespace lockstep {

struct GateRow {
  BenchRow candidate;
  std::optional<BenchRow> baseline;

  // Of the candidate's speed to the baseline's, if both are right.
  std::optional<Interval> Ratio() const;
  Change ChangeAt(double threshold) const;
};

// Something that must equal a stored value, with no tolerance.
struct ExactCase {
  std::string suite;  // "golden", "bytes" or "work".
  std::string name;
  Status status;
  std::string detail;
};

struct GateReport : Measurement {
  std::optional<EngineFacts> baseline;
  std::string stored;  // The path of the stored report.
  double threshold = 0;
  std::vector<GateRow> rows;
  std::vector<ExactCase> exact;
  std::vector<std::string> left_out;  // What the stored report has no value for.

  // A row fails if the candidate is wrong or slower. It is left out if neither engine can run it.
  Status StatusOf(const GateRow& row) const;

  Verdict verdict() const;
};

nlohmann::json JsonOf(const GateReport& report);
Document DocumentOf(const GateReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_GATE_REPORT_H_
