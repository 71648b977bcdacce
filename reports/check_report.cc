#include "reports/check_report.h"

#include <algorithm>
#include <array>

namespace lockstep {

std::string_view Name(Against against) {
  return std::array{"reference", "cold run", "probe", "itself",
                    "noise"}[static_cast<size_t>(against)];
}

int64_t CheckReport::Count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

std::string CheckReport::Diagnosis() const {
  for (const CaseResult& c : cases) {
    if (!c.mechanism.empty()) return c.mechanism;
  }
  return "";
}

Verdict CheckReport::verdict() const {
  std::vector<Status> statuses = StatusesOf(cases, &CaseResult::status);
  if (interrupted) statuses.push_back(Status::kUndecided);
  return VerdictOf(statuses);
}

std::vector<Reach> Reaches(const CheckReport& report) {
  std::map<std::pair<int64_t, bool>, Reach> by_column;
  for (const CaseResult& c : report.cases) {
    if (c.label.context == 0) continue;
    Reach& reach = by_column[{c.label.context, c.planted}];
    reach.context = c.label.context;
    reach.planted = c.planted;
    if (c.status == Status::kPass || c.status == Status::kFail)
      reach.tried_end = std::max(reach.tried_end, c.end);
    if (c.status != Status::kPass) continue;
    reach.end = std::max(reach.end, c.end);
    if (c.against == Against::kReference)
      reach.reference_end = std::max(reach.reference_end, c.end);
  }
  std::vector<Reach> reaches;
  reaches.reserve(by_column.size());
  for (const auto& [column, reach] : by_column) reaches.push_back(reach);
  return reaches;
}

}  // namespace lockstep
