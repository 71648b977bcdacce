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
  std::vector<std::vector<CaseResult>> by_probe;
  for (const std::string& probe : probes)
    std::ranges::copy_if(report.cases, std::back_inserter(by_probe.emplace_back()),
                         [&](const CaseResult& c) { return c.probe == probe; });
  if (by_probe.empty()) return {};
  // The first grid has the columns of the probe with the most cases, among those that begin as the
  // first probe does.
  std::vector<Table> grids = {{"", {"suite", "probe"}}};
  const auto rank = [&](const std::vector<CaseResult>& cases) {
    return std::pair(cases[0].label.block == by_probe[0][0].label.block, cases.size());
  };
  for (const CaseResult& c : std::ranges::max(by_probe, {}, rank))
    AddOnce(grids.front().header, c.label.block);
  for (const std::vector<CaseResult>& cases : by_probe) {
    const auto fits = [&](const CaseResult& c) {
      return std::ranges::count(grids.front().header, c.label.block) > 0;
    };
    Table& grid = std::ranges::all_of(cases, fits)
                      ? grids.front()
                      : grids.emplace_back(Table{"", {"suite", "probe"}});
    std::vector<Cell>& row =
        grid.rows.emplace_back(std::vector<Cell>{cases.back().label.suite, cases.back().probe});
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
    text += '\n';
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
  if (!report.engine_revision.empty())
    text += fmt::format("The engine follows revision {}: it {} the input of wo_a to 8 bits.\n",
                        report.engine_revision,
                        report.engine_revision == "original" ? "does not quantise" : "quantises");
  return text + fmt::format("The longest case that passed fed {} tokens.\n", WithCommas(end));
}

}  // namespace lockstep
