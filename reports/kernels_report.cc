#include "reports/kernels_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/report_json.h"

namespace lockstep {

Verdict KernelsReport::verdict() const {
  return VerdictOf(StatusesOf(rows, [](const KernelRow& row) { return PassIf(row.right); }));
}

Json JsonOf(const KernelsReport& report) {
  Json json = ReportJson("kernels", report, report.verdict());
  for (const KernelRow& row : report.rows) {
    Json c = {{"suite", "kernels"},
              {"name", fmt::format("{}, {} tokens", row.name, row.tokens)},
              {"status", row.right ? "pass" : "fail"}};
    c.update(row.right ? Json{{"seconds", row.seconds}, {"macs", row.macs}, {"bytes", row.bytes}}
                       : Json{{"detail", "its bits are not the CPU's"}});
    json["cases"].push_back(c);
  }
  return json;
}

Document DocumentOf(const KernelsReport& report) {
  Table table{"", {"kernel", "tokens", "", "ms", "GMAC/s", "GB/s"}};
  for (const KernelRow& row : report.rows) {
    std::vector<Cell>& cells = table.rows.emplace_back(
        std::vector<Cell>{row.name, std::to_string(row.tokens), StatusCell(PassIf(row.right))});
    const auto rate = [&](int64_t work) {
      return work == 0 ? "" : Figure(static_cast<double>(work) / row.seconds / 1e9);
    };
    if (row.right)
      cells.insert(cells.end(),
                   {fmt::format("{:.3f}", 1e3 * row.seconds), rate(row.macs), rate(row.bytes)});
  }
  return {fmt::format("Kernels at the shape of {}, {}", report.model, report.isa),
          report,
          report.verdict(),
          fmt::format("{} of {} give the CPU's bits, in {:.0f} s",
                      std::ranges::count(report.rows, true, &KernelRow::right), report.rows.size(),
                      report.seconds),
          {table}};
}

}  // namespace lockstep
