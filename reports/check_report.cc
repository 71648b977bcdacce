#include "reports/check_report.h"

#include <algorithm>

namespace lockstep {

std::string_view Name(Status status) {
  return status == Status::kPass ? "pass" : status == Status::kFail ? "fail" : "skip";
}

std::string_view Name(Verdict verdict) {
  return verdict == Verdict::kPass ? "pass" : verdict == Verdict::kFail ? "fail" : "undecided";
}

std::string_view Name(Against against) {
  return against == Against::kReference ? "reference" : "cold run";
}

int64_t CheckReport::Count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

Verdict CheckReport::verdict() const {
  if (Count(Status::kFail) > 0) return Verdict::kFail;
  std::map<std::string, bool> ran;
  for (const CaseResult& c : cases) ran[c.label.suite] |= c.status == Status::kPass;
  const bool all_ran = std::ranges::all_of(ran, [](const auto& suite) { return suite.second; });
  return all_ran && !ran.empty() ? Verdict::kPass : Verdict::kUndecided;
}

std::vector<Reach> Reaches(const CheckReport& report) {
  std::map<std::pair<int64_t, bool>, Reach> by_column;
  for (const CaseResult& c : report.cases) {
    Reach& reach = by_column[{c.label.context, c.planted()}];
    reach.context = c.label.context;
    reach.planted = c.planted();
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
