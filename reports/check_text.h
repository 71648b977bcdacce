// The words of a check's report, which the terminal and the document share.
#ifndef LOCKSTEP_REPORTS_CHECK_TEXT_H_
#define LOCKSTEP_REPORTS_CHECK_TEXT_H_

#include <string>
#include <vector>

#include "reports/check_report.h"

namespace lockstep {

std::string CheckTitle(const CheckReport& report);
// Whole lines.
std::string CheckRemarks(const CheckReport& report);
std::string CheckSummary(const CheckReport& report);
// The first of each suite.
std::vector<Failure> FirstFailures(const CheckReport& report);

// For an external engine. Probes with other schedules than the first's get a grid of their own.
std::vector<Table> OutsideGrids(const CheckReport& report);
std::string OutsideGridText(const CheckReport& report);
std::string OutsideRemarks(const CheckReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_CHECK_TEXT_H_
