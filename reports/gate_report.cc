#include "reports/gate_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/units.h"

namespace lockstep {
namespace {

std::string Percent(double ratio) { return fmt::format("{:+.1f}%", 100 * (ratio - 1)); }

bool IsUnsupported(const BenchRow& row) {
  return !row.samples.empty() && row.samples.back().outcome == Outcome::kUnable;
}

// Why a row whose candidate is right does not pass.
std::string ChangeDetail(const GateRow& row, double threshold) {
  const std::optional<Interval> ratio = row.Ratio();
  if (!ratio) return "the baseline has no rate: " + row.baseline->Trouble();
  return fmt::format("{}: {}, between {} and {}", Name(row.ChangeAt(threshold)),
                     Percent(ratio->median), Percent(ratio->low), Percent(ratio->high));
}

Table ChangesTable(const GateReport& report) {
  Table table{"", {"context", "row", "", "candidate tok/s"}};
  if (report.baseline)
    table.header.insert(table.header.end(), {"baseline tok/s", "change", "from", "to", "pairs"});
  for (const GateRow& row : report.rows) {
    const std::optional<Interval> ratio = row.Ratio();
    Cell verdict = StatusCell(report.StatusOf(row));
    if (!row.candidate.right()) verdict.text = OutcomeCell(row.candidate).text;
    if (row.candidate.right() && row.baseline)
      verdict.text = verdict.tone == Tone::kBad ? "SLOWER" : Name(row.ChangeAt(report.threshold));
    const RowLabel& label = row.candidate.label;
    std::vector<Cell>& cells = table.rows.emplace_back(
        std::vector<Cell>{label.Where(), label.What(), verdict, RateCell(row.candidate)});
    if (row.baseline) cells.push_back(row.baseline->samples.empty() ? "" : RateCell(*row.baseline));
    if (ratio)
      cells.insert(cells.end(), {Percent(ratio->median), Percent(ratio->low), Percent(ratio->high),
                                 std::to_string(row.baseline->samples.size())});
  }
  return table;
}

void AddExactCases(const GateReport& report, Document& document) {
  std::map<std::string, std::vector<Status>> by_suite;
  std::string failed;
  for (const ExactCase& c : report.exact) {
    by_suite[c.suite].push_back(c.status);
    if (c.status == Status::kFail)
      failed += fmt::format("  {} of {}: {}\n", c.suite, c.name, c.detail);
    const std::string note = fmt::format("undecided: {}: {}", c.suite, c.detail);
    if (c.status == Status::kUndecided && std::ranges::count(document.notes, note) == 0)
      document.notes.push_back(note);
  }
  Table table{"Compared exactly", {"", "", "equal", "differ", "undecided"}};
  for (const auto& [suite, statuses] : by_suite) {
    std::vector<Cell>& cells =
        table.rows.emplace_back(std::vector<Cell>{suite, StatusCell(CombinedStatus(statuses))});
    for (const Status status : {Status::kPass, Status::kFail, Status::kUndecided})
      cells.emplace_back(WithCommas(std::ranges::count(statuses, status)));
  }
  document.tables.push_back(table);
  if (!failed.empty())
    document.failures.push_back({"FAIL what must be exactly equal\n" + failed, {}});
}

// "1 row slower, 2 rows same, 5 of 5 exact cases equal". What failed comes first.
std::string OutcomesText(const GateReport& report) {
  std::map<Status, std::map<std::string, int64_t>> rows;
  for (const GateRow& row : report.rows) {
    const Status status = report.StatusOf(row);
    std::string_view word = "undecided";
    if (status == Status::kSkip) {
      word = "left out";
    } else if (row.Ratio()) {
      word = Name(row.ChangeAt(report.threshold));
    } else if (status != Status::kUndecided) {
      word = IsUnsupported(row.candidate) ? "that only the baseline can run"
                                          : Name(row.candidate.samples.back().outcome);
    }
    ++rows[status][std::string(word)];
  }
  const auto exact = [&](Status status) {
    return std::ranges::count(report.exact, status, &ExactCase::status);
  };
  std::vector<std::string> parts;
  for (const Status status : {Status::kFail, Status::kUndecided, Status::kPass, Status::kSkip}) {
    for (const auto& [word, count] : rows[status])
      parts.push_back(WithNoun(count, "row") + " " + word);
    if (status == Status::kFail && exact(status) > 0)
      parts.push_back(WithNoun(exact(status), "exact case") + " not equal");
  }
  if (!report.exact.empty())
    parts.push_back(fmt::format("{} of {} equal", exact(Status::kPass),
                                WithNoun(std::ssize(report.exact), "exact case")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

// Of a row that is undecided.
std::string WhyUndecided(const GateReport& report, const GateRow& row) {
  if (row.Ratio())
    return "a change of speed takes 9 pairs or more to decide; give more --repeats and --minutes, "
           "or a wider --threshold";
  if (row.candidate.status() == Status::kUndecided) return row.candidate.Trouble();
  if (row.baseline->right() || row.baseline->samples.empty()) return std::string(kDeadlinePassed);
  return fmt::format("the baseline '{}' has no rate ({}): {}", report.baseline->name,
                     Name(row.baseline->samples.back().outcome), row.baseline->Trouble());
}

std::string GateReasons(const GateReport& report) {
  std::vector<std::string> missing = report.missing;
  std::vector<std::string> left_out = report.left_out;
  for (const GateRow& row : report.rows) {
    if (report.StatusOf(row) == Status::kUndecided) missing.push_back(WhyUndecided(report, row));
    if (report.StatusOf(row) == Status::kSkip) left_out.push_back(row.candidate.Trouble());
  }
  if (std::ranges::all_of(
          report.rows, [&](const GateRow& row) { return report.StatusOf(row) == Status::kSkip; }))
    missing.emplace_back("the engine can run none of the rows; give other --rows");
  for (const ExactCase& c : report.exact) {
    if (c.status == Status::kUndecided) missing.push_back(c.detail);
  }
  return ReasonsText("Missing", missing) + ReasonsText("Left out", left_out);
}

}  // namespace

std::optional<Interval> GateRow::Ratio() const {
  if (!candidate.right() || !baseline || !baseline->right()) return std::nullopt;
  return RatioInterval(candidate.Rates(), baseline->Rates(), kGateConfidence);
}

Change GateRow::ChangeAt(double threshold) const {
  const std::optional<Interval> ratio = Ratio();
  return ratio ? ClassifyChange(*ratio, threshold) : Change::kUndecided;
}

Status GateReport::StatusOf(const GateRow& row) const {
  if (!row.baseline) return row.candidate.status();
  // To lose an ability is a regression.
  if (IsUnsupported(row.candidate) && row.baseline->right()) return Status::kFail;
  if (row.candidate.status() == Status::kSkip && !IsUnsupported(*row.baseline))
    return Status::kUndecided;
  if (!row.candidate.right()) return row.candidate.status();
  const Change change = row.ChangeAt(threshold);
  return change == Change::kSlower      ? Status::kFail
         : change == Change::kUndecided ? Status::kUndecided
                                        : Status::kPass;
}

Verdict GateReport::verdict() const {
  // Goldens alone say nothing of the rows.
  const Status of_rows =
      CombinedStatus(StatusesOf(rows, [&](const GateRow& row) { return StatusOf(row); }));
  std::vector<Status> statuses = StatusesOf(exact, &ExactCase::status);
  statuses.push_back(of_rows == Status::kSkip ? Status::kUndecided : of_rows);
  return VerdictWith(statuses);
}

Json JsonOf(const GateReport& report) {
  Json json = MeasurementJson("gate", report, report.verdict());
  json["threshold"] = report.threshold;
  if (report.baseline) json["baseline"] = EngineJson(*report.baseline);
  if (!report.stored.empty()) json["stored"] = report.stored;
  for (const GateRow& row : report.rows) {
    Json c = RowJson(row.candidate, "speed");
    c["status"] = Name(report.StatusOf(row));
    if (row.baseline) {
      c["change"] = Name(row.ChangeAt(report.threshold));
      if (row.baseline->right()) c["baseline_tok_s"] = row.baseline->Rate().median;
      if (row.candidate.right() && c["status"] != "pass")
        c["detail"] = ChangeDetail(row, report.threshold);
    }
    if (const std::optional<Interval> ratio = row.Ratio())
      c.update({{"ratio", ratio->median}, {"ratio_interval", IntervalJson(*ratio)}});
    json["cases"].push_back(c);
  }
  for (const ExactCase& c : report.exact) {
    json["cases"].push_back({{"suite", c.suite}, {"name", c.name}, {"status", Name(c.status)}});
    if (!c.detail.empty()) json["cases"].back()["detail"] = c.detail;
  }
  return json;
}

Document DocumentOf(const GateReport& report) {
  const auto with_commit = [](const EngineFacts& engine) {
    return engine.name + (engine.commit.empty() ? "" : " " + engine.commit);
  };
  Document document{"Gate for " + MeasurementTitle(report),
                    report,
                    report.verdict(),
                    "",
                    {ChangesTable(report)},
                    {},
                    report.notes};
  std::vector<BenchRow> candidates;
  for (const GateRow& row : report.rows) {
    candidates.push_back(row.candidate);
    ExplainRow(row.candidate, report.baseline ? "the candidate" : "", document);
    if (row.baseline && !row.baseline->samples.empty())
      ExplainRow(*row.baseline, "the baseline", document);
  }
  AddExactCases(report, document);
  ExplainChecks(candidates, document);
  document.plots = RowPlots(candidates);
  if (report.baseline) {
    for (const GateRow& row : report.rows) {
      const RowLabel& label = row.baseline->label;
      if (label.block == 0 || !row.baseline->right()) continue;
      const Interval rate = row.baseline->Rate();
      document.plots.front().Add(label.Where() + ", baseline", {static_cast<double>(label.block),
                                                                rate.median, rate.low, rate.high});
    }
    document.notes.push_back(fmt::format(
        "The candidate is {} and the baseline {}. A change counts from {:.3g}%.",
        with_commit(report.engine), with_commit(*report.baseline), 100 * report.threshold));
  }
  document.summary =
      fmt::format("{} in {:.0f} s{}", OutcomesText(report), report.seconds, GateReasons(report));
  return document;
}

}  // namespace lockstep
