// The report on an outside engine: a row for each probe, and a column for each schedule.
#include <fmt/format.h>

#include <algorithm>

#include "model/units.h"
#include "reports/check_report.h"

namespace lockstep {
namespace {

void AddOnce(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::count(list, item) == 0) list.push_back(item);
}

// Trials with other schedules than the first's get a line of their own.
std::string Grid(const CheckReport& report) {
  std::vector<std::string> probes, schedules;
  for (const CaseResult& c : report.cases) {
    AddOnce(probes, c.probe);
    if (c.probe == probes.front()) AddOnce(schedules, c.label.block);
  }
  std::vector<std::vector<std::string>> rows = {{"suite", "probe"}};
  rows[0].insert(rows[0].end(), schedules.begin(), schedules.end());
  std::string others;
  for (const std::string& probe : probes) {
    std::vector<std::string> row(rows[0].size(), "");
    std::vector<std::string> verdicts;
    bool fits = true;
    for (const CaseResult& c : report.cases) {
      if (c.probe != probe) continue;
      const std::string verdict = c.status == Status::kFail ? "FAIL" : std::string(Name(c.status));
      const size_t column = std::ranges::find(schedules, c.label.block) - schedules.begin();
      fits = fits && column < schedules.size();
      if (fits) row[2 + column] = verdict;
      row[0] = c.label.suite;
      verdicts.push_back(c.label.block + " " + verdict);
    }
    row[1] = probe;
    fits ? rows.push_back(row)
         : void(others += fmt::format("{}, {}: {}\n", row[0], probe, fmt::join(verdicts, ", ")));
  }
  return rows.size() == 1 ? others : Columns(rows) + "\n" + others;
}

}  // namespace

std::string OutsideSummary(const CheckReport& report) {
  const std::string offers =
      report.can.empty() ? "" : fmt::format("; it offers {}", fmt::join(report.can, ", "));
  std::string text = fmt::format("{}, at the widths of {}{}\n\n{}", report.engine, report.model,
                                 offers, Grid(report));
  int64_t end = 0;
  for (const CaseResult& c : report.cases) {
    if (c.status != Status::kPass) continue;
    end = std::max(end, c.end);
    if (c.against == Against::kNoise) text += fmt::format("{}: {}\n", c.label.name, c.detail);
  }
  return text + fmt::format("The longest case that passed fed {} tokens.\n", WithCommas(end));
}

}  // namespace lockstep
