#include <sstream>

#include "base/units.h"
#include "reports/check_grid.h"
#include "reports/check_text.h"

namespace lockstep {
namespace {

void AddGrid(const CheckReport& report, Document& document) {
  const std::vector<Reach> columns = Reaches(report);
  Table grid{"Verdicts", {"suite", "block"}};
  for (const Reach& column : columns)
    grid.header.insert(grid.header.end(), {ColumnTitle(column), "tok/s", "MiB"});
  Plot by_block{"Replay by block size", "block size", "tok/s"};
  Plot speed{"Speed by context", "context", "tok/s"};
  Plot memory{"Memory by context", "context", "MiB"};
  for (const CaseLabel& row : GridRows(report)) {
    std::vector<Cell>& cells = grid.rows.emplace_back(std::vector<Cell>{row.suite, row.block});
    const std::optional<int64_t> block = ReadCount(row.block);
    const bool replay = row.suite == "replay" && block;
    for (const Reach& column : columns) {
      const GridCell cell = GridCellOf(report, row, column);
      cells.insert(cells.end(), {{cell.verdict, cell.tone},
                                 cell.tok_s > 0 ? Figure(cell.tok_s) : "",
                                 cell.passed ? Mebibytes(cell.peak_bytes) : ""});
      if (cell.tok_s == 0 || !(replay || (row.suite == "cold" && row.block == "whole"))) continue;
      if (replay) by_block.Add(ColumnTitle(column), {static_cast<double>(*block), cell.tok_s});
      const std::string name = replay ? "replay " + row.block : "cold";
      speed.Add(name, {static_cast<double>(column.context), cell.tok_s});
      memory.Add(name, {static_cast<double>(column.context),
                        static_cast<double>(cell.peak_bytes) / (1 << 20)});
    }
  }
  document.tables = {grid};
  document.plots = {by_block, speed, memory};
}

}  // namespace

Document DocumentOf(const CheckReport& report) {
  Document document{"Check of " + CheckTitle(report), report, report.verdict(),
                    CheckSummary(report)};
  if (!report.external()) {
    AddGrid(report, document);
  } else {
    document.tables = OutsideGrids(report);
  }
  std::istringstream remarks(CheckRemarks(report));
  for (std::string line; std::getline(remarks, line);) document.notes.push_back(line);
  document.failures = FirstFailures(report);
  return document;
}

}  // namespace lockstep
