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
  std::map<std::string, Status> suites;  // Those that were tried. To fail is to catch.
  std::optional<CaseResult> failure;     // The first.
  std::string missing = "a suite had no case to run";  // Why it would be undecided.
  double seconds = 0;
};

struct FaultsReport : Provenance {
  std::vector<std::string> suites;
  std::vector<FaultRow> faults;
  std::optional<FaultRow> control;
  bool grid = false;  // Every suite was tried, so each gets a column in place of the first catch.

  // A fault passes if it is caught, and the control if it is not. Either is undecided if nothing
  // failed and not every case could be run.
  Status StatusOf(const FaultRow& row) const;
  Verdict verdict() const;
};

std::string RenderText(const FaultsReport& report);
nlohmann::json JsonOf(const FaultsReport& report);
Document DocumentOf(const FaultsReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_FAULTS_REPORT_H_
