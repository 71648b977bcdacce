// The result of `lockstep faults`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_FAULTS_REPORT_H_
#define LOCKSTEP_REPORTS_FAULTS_REPORT_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reports/check_report.h"

namespace lockstep {

struct FaultRow {
  std::string name;
  std::string what;
  std::map<std::string, Status> suites;  // Those that had a turn. To fail is to catch.
  std::optional<CaseResult> failure;     // The first.
  double seconds = 0;
};

struct FaultsReport {
  std::vector<std::string> suites;
  std::vector<FaultRow> faults;
  std::optional<FaultRow> control;
  double seconds = 0;

  // A pass: every fault was caught, and the control passed every suite.
  Verdict verdict() const;
};

// With `grid`, a column for each suite in place of the first catch.
std::string RenderText(const FaultsReport& report, bool grid);
std::string RenderJson(const FaultsReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_FAULTS_REPORT_H_
