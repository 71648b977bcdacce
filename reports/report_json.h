// What the JSON of all reports shares, and the formats for programs that are made from it.
#ifndef LOCKSTEP_REPORTS_REPORT_JSON_H_
#define LOCKSTEP_REPORTS_REPORT_JSON_H_

#include <string>

#include "base/json.h"
#include "reports/check_report.h"

namespace lockstep {

inline constexpr int kReportVersion = 1;

// The fields that every report has, with `cases` still empty. `kind` is the command's name.
Json ReportJson(std::string_view kind, const Provenance& provenance, Verdict verdict);
Json LocationJson(const Location& location);
Json CaseJson(const CaseResult& c);

// A line for each case, with nested fields as columns such as `work.tokens`.
std::string RenderCsv(const Json& report);
std::string RenderJUnit(const Json& report);

// For passing results on whole. Reports spell them otherwise.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Difference, position, layer, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Location, tensor, position, layer, row, element, got, expected,
                                   surroundings, differences)

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_REPORT_JSON_H_
