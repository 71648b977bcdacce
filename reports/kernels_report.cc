#include "reports/kernels_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/report_json.h"

namespace lockstep {
namespace {

std::string LabelOf(const DeviceLimits& device, bool estimated) {
  return device.name + (estimated ? " (estimate)" : "");
}

Table DevicesTable(const KernelsReport& report) {
  Table table{"Limits", {"device", "multiprocessors", "GB/s", "float GMAC/s", "byte GMAC/s"}};
  for (const DeviceLimits& d : report.devices) {
    table.rows.push_back({LabelOf(d, report.estimated), std::to_string(d.multiprocessors),
                          Figure(d.bytes_per_second / 1e9), Figure(d.float_macs_per_second / 1e9),
                          Figure(d.byte_macs_per_second / 1e9)});
  }
  return table;
}

Table LaunchesTable(const KernelsReport& report) {
  Table table{"CUDA launches, and the least time that the limits allow",
              {"kernel", "tokens", "launch", "blocks", "threads", "KB", "MMAC"}};
  for (const DeviceLimits& device : report.devices)
    table.header.push_back("us on " + LabelOf(device, report.estimated));
  for (const KernelRow& row : report.rows) {
    for (const LaunchRow& launch : row.launches) {
      std::vector<Cell>& cells = table.rows.emplace_back(std::vector<Cell>{
          row.name, std::to_string(row.tokens), launch.kernel, std::to_string(launch.blocks),
          std::to_string(launch.threads), Figure(static_cast<double>(launch.bytes) / 1e3),
          launch.macs == 0 ? "" : Figure(static_cast<double>(launch.macs) / 1e6)});
      for (const DeviceLimits& device : report.devices)
        cells.emplace_back(fmt::format("{:.2f}", 1e6 * launch.LeastSeconds(device)));
    }
  }
  return table;
}

}  // namespace

double LaunchRow::LeastSeconds(const DeviceLimits& device) const {
  const double busy =
      std::min(static_cast<double>(blocks) / static_cast<double>(device.multiprocessors), 1.0);
  const double peak = on_bytes ? device.byte_macs_per_second : device.float_macs_per_second;
  return std::max(static_cast<double>(bytes) / device.bytes_per_second,
                  static_cast<double>(macs) / (busy * peak));
}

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
    for (const LaunchRow& launch : row.launches) {
      Json& entry = c["launches"].emplace_back(Json{{"kernel", launch.kernel},
                                                    {"blocks", launch.blocks},
                                                    {"threads", launch.threads},
                                                    {"bytes", launch.bytes},
                                                    {"macs", launch.macs}});
      for (const DeviceLimits& device : report.devices)
        entry["least_seconds"][device.name] = launch.LeastSeconds(device);
    }
    json["cases"].push_back(c);
  }
  for (const DeviceLimits& device : report.devices) {
    json["devices"].push_back({{"name", device.name},
                               {"estimate", report.estimated},
                               {"multiprocessors", device.multiprocessors},
                               {"bytes_per_second", device.bytes_per_second},
                               {"float_macs_per_second", device.float_macs_per_second},
                               {"byte_macs_per_second", device.byte_macs_per_second}});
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
          {table, DevicesTable(report), LaunchesTable(report)}};
}

}  // namespace lockstep
