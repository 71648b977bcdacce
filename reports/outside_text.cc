// The report on an external engine: a row for each probe, and a column for each schedule.
#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "reports/check_text.h"

namespace lockstep {
namespace {

void AddOnce(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::count(list, item) == 0) list.push_back(item);
}

}  // namespace

std::vector<Table> OutsideGrids(const CheckReport& report) {
  std::vector<std::string> probes;
  for (const CaseResult& c : report.cases) {
    if (!c.probe.empty()) AddOnce(probes, c.probe);
  }
  std::vector<Table> grids;
  for (const std::string& probe : probes) {
    std::vector<CaseResult> cases;
    std::ranges::copy_if(report.cases, std::back_inserter(cases),
                         [&](const CaseResult& c) { return c.probe == probe; });
    const auto fits = [&](const CaseResult& c) {
      return std::ranges::count(grids.front().header, c.label.block) > 0;
    };
    const bool own = grids.empty() || !std::ranges::all_of(cases, fits);
    Table& grid = own ? grids.emplace_back(Table{"", {"suite", "probe"}}) : grids.front();
    std::vector<Cell>& row =
        grid.rows.emplace_back(std::vector<Cell>{cases.back().label.suite, probe});
    for (const CaseResult& c : cases) {
      AddOnce(grid.header, c.label.block);
      row.resize(grid.header.size());
      row[std::ranges::find(grid.header, c.label.block) - grid.header.begin()] =
          StatusCell(c.status);
    }
  }
  return grids;
}

std::string OutsideGridText(const CheckReport& report) {
  std::string text;
  for (const Table& grid : OutsideGrids(report)) {
    std::vector<std::vector<std::string>> lines = {grid.header};
    for (const std::vector<Cell>& row : grid.rows) {
      lines.emplace_back();
      for (const Cell& cell : row) lines.back().push_back(cell.text);
    }
    if (text.empty()) {
      text = Columns(lines) + "\n";
      continue;
    }
    text += fmt::format("{}, {}:", lines[1][0], lines[1][1]);
    for (size_t i = 2; i < lines[1].size(); ++i)
      text += fmt::format("{} {} {}", i > 2 ? "," : "", lines[0][i], lines[1][i]);
    text += "\n";
  }
  return text;
}

std::string OutsideRemarks(const CheckReport& report) {
  std::string text;
  int64_t end = 0;
  for (const CaseResult& c : report.cases) {
    if (c.status != Status::kPass) continue;
    end = std::max(end, c.end);
    if (c.against == Against::kNoise) text += fmt::format("{}: {}\n", c.label.name, c.detail);
  }
  return text + fmt::format("The longest case that passed fed {} tokens.\n", WithCommas(end));
}

}  // namespace lockstep
