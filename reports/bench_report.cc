#include "reports/bench_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "reports/agent_report.h"
#include "reports/report_json.h"

namespace lockstep {
namespace {

Table RatesTable(const std::vector<BenchRow>& rows) {
  const bool device = std::ranges::any_of(rows, [](const BenchRow& row) {
    return row.right() && row.Most(&Sample::device_peak_bytes) > 0;
  });
  Table table{"",
              {"context", "row", "", "tok/s", "interval", "runs", "computed", "reused", "ms",
               "first token ms", "peak MiB"}};
  if (device) table.header.insert(table.header.end(), {"device MiB", "device ms"});
  for (const BenchRow& row : rows) {
    std::vector<Cell>& cells = table.rows.emplace_back(
        std::vector<Cell>{row.label.Where(), row.label.What(), OutcomeCell(row), RateCell(row)});
    if (!row.right()) continue;
    const Sample& first = row.samples.front();
    const double wait = row.Median(&Sample::first_token_seconds);
    cells.insert(
        cells.end(),
        {IntervalText(row.Rate()), std::to_string(row.samples.size()), WithCommas(first.computed),
         WithCommas(first.reused), Figure(1e3 * row.Median(&Sample::seconds)),
         wait > 0 ? Figure(1e3 * wait) : "", Mebibytes(row.Most(&Sample::peak_bytes))});
    if (device)
      cells.insert(
          cells.end(),
          {Mebibytes(row.Most(&Sample::device_peak_bytes)),
           first.device_seconds > 0 ? Figure(1e3 * row.Median(&Sample::device_seconds)) : ""});
  }
  return table;
}

// As the row that went farthest in each context left it.
Table StateTable(const std::vector<BenchRow>& rows) {
  std::map<std::pair<int64_t, bool>, const BenchRow*> farthest;
  std::map<std::string, std::string> snapshots;
  for (const BenchRow& row : rows) {
    if (!row.right()) continue;
    const BenchRow*& best = farthest[{row.label.context, row.label.planted}];
    if (best == nullptr || row.samples.front().end > best->samples.front().end) best = &row;
    if (row.samples.front().snapshot_bytes > 0)
      snapshots[row.label.Where()] = ByteSize(row.samples.front().snapshot_bytes) + " at " +
                                     WithCommas(row.samples.front().end);
  }
  Table table{"State, logical / committed", {"context", "tokens"}};
  for (const auto& [column, row] : farthest) {
    const Sample& sample = row->samples.front();
    std::vector<Cell>& cells =
        table.rows.emplace_back(std::vector<Cell>{row->label.Where(), WithCommas(sample.end)});
    for (const auto& [piece, bytes] : sample.logical_bytes) {
      if (table.rows.size() == 1) table.header.push_back(piece);
      const auto committed = sample.committed_bytes.find(piece);
      cells.emplace_back(
          ByteSize(bytes) + " / " +
          (committed == sample.committed_bytes.end() ? "?" : ByteSize(committed->second)));
    }
    if (snapshots.contains(row->label.Where())) cells.emplace_back(snapshots[row->label.Where()]);
  }
  if (!snapshots.empty()) table.header.emplace_back("snapshot");
  return table;
}

}  // namespace

Verdict Measurement::VerdictWith(std::vector<Status> statuses) const {
  if (!missing.empty()) statuses.push_back(Status::kUndecided);
  return VerdictOf(statuses);
}

Verdict BenchReport::verdict() const { return VerdictWith(StatusesOf(rows, &BenchRow::status)); }

Json EngineJson(const EngineFacts& engine) {
  return {{"name", engine.name},
          {"command", engine.command},
          {"commit", engine.commit},
          {"can", engine.can}};
}

Json MeasurementJson(std::string_view kind, const Measurement& m, Verdict verdict) {
  Json json = ReportJson(kind, m, verdict);
  json.update({{"engine", EngineJson(m.engine)},
               {"tokens", m.sizes.tokens},
               {"steps", m.sizes.steps},
               {"fingerprint", m.fingerprint},
               {"notes", m.notes},
               {"missing", m.missing}});
  return json;
}

std::string MeasurementTitle(const Measurement& m) {
  return fmt::format("{} on {}{}{}", m.engine.name, m.model, m.isa.empty() ? "" : ", " + m.isa,
                     m.threads == 0
                         ? ""
                         : fmt::format(", {} thread{}", m.threads, m.threads == 1 ? "" : "s")) +
         (m.ranks > 1 ? fmt::format(", {} ranks", m.ranks) : "");
}

std::vector<Plot> RowPlots(const std::vector<BenchRow>& rows) {
  Plot by_block{"Replay by block size", "block size", "tok/s"};
  Plot speed{"Speed by context", "context", "tok/s"};
  Plot memory{"Peak memory by context", "context", "MiB"};
  for (const BenchRow& row : rows) {
    const RowLabel& label = row.label;
    if (!row.right() || label.kind == RowKind::kSave || label.kind == RowKind::kRestore) continue;
    const Interval rate = row.Rate();
    const auto context = static_cast<double>(label.context);
    if (label.block > 0)
      by_block.Add(label.Where(), {static_cast<double>(label.block), rate.median, rate.low,
                                   rate.high, label.Name()});
    // A planted prefill is of the last tokens, and a fed one of all.
    const std::string name =
        label.What() + (label.kind == RowKind::kPrefill ? label.planted ? " planted" : " fed" : "");
    speed.Add(name, {context, rate.median, rate.low, rate.high, label.Name()});
    memory.Add(name, {context, static_cast<double>(row.Most(&Sample::peak_bytes)) / (1 << 20), 0, 0,
                      label.Name()});
  }
  return {by_block, speed, memory};
}

Json JsonOf(const BenchReport& report) {
  Json json = MeasurementJson("bench", report, report.verdict());
  for (const BenchRow& row : report.rows) json["cases"].push_back(RowJson(row, "bench"));
  return json;
}

Document DocumentOf(const BenchReport& report) {
  Document document{
      "Benchmark of " + MeasurementTitle(report),
      report,
      report.verdict(),
      fmt::format("{} in {:.0f} s{}{}",
                  CountsText(StatusesOf(report.rows, &BenchRow::status), "row"), report.seconds,
                  ReasonsText("Missing", report.missing), RowReasons(report.rows)),
      {RatesTable(report.rows), StateTable(report.rows)},
      RowPlots(report.rows),
      report.notes};
  ShowTurns(report.rows, "", document);
  ExplainChecks(report.rows, document);
  for (const BenchRow& row : report.rows) ExplainRow(row, "", document);
  return document;
}

}  // namespace lockstep
