#include "reports/faults_report.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "reports/report_json.h"

namespace lockstep {
namespace {

std::string Where(const CaseResult& failure) {
  return failure.location.tensor.empty() ? failure.detail : failure.location.Place();
}

std::vector<std::string> FirstCatchRow(const FaultRow& row) {
  if (!row.failure) return {row.name, "SURVIVED"};
  const CaseResult& failure = *row.failure;
  return {row.name, failure.label.suite,
          failure.smallest.empty() ? "-" : std::to_string(failure.smallest_feeds), Where(failure)};
}

std::vector<std::string> GridRow(const FaultsReport& report, const FaultRow& row) {
  std::vector<std::string> cells = {row.name};
  for (const std::string& suite : report.suites) {
    const Status status = row.suites.contains(suite) ? row.suites.at(suite) : Status::kSkip;
    cells.emplace_back(status == Status::kFail ? "caught" : status == Status::kPass ? "." : "skip");
  }
  return cells;
}

int64_t Caught(const FaultsReport& report) {
  return std::ranges::count_if(report.faults,
                               [](const FaultRow& row) { return row.failure.has_value(); });
}

Json RowJson(const FaultRow& row, const std::string& suite, bool passed) {
  Json json = {{"suite", suite},   {"name", row.name},       {"status", passed ? "pass" : "fail"},
               {"what", row.what}, {"seconds", row.seconds}, {"caught_by", Json::array()}};
  for (const auto& [name, status] : row.suites) {
    if (status == Status::kFail) json["caught_by"].push_back(name);
  }
  if (row.failure) json["failure"] = CaseJson(*row.failure);
  if (!passed) json["detail"] = row.failure ? row.failure->detail : "no suite caught it";
  return json;
}

std::vector<std::vector<std::string>> FaultLines(const FaultsReport& report) {
  const bool grid = report.grid;
  std::vector<std::vector<std::string>> rows = {
      {"fault", "caught by", "feeds", "first difference"}};
  if (grid) {
    rows[0].resize(1);
    rows[0].insert(rows[0].end(), report.suites.begin(), report.suites.end());
  }
  if (report.control) {
    const bool clean = !report.control->failure;
    rows.push_back(grid    ? GridRow(report, *report.control)
                   : clean ? std::vector<std::string>{"", "none", "-", "clean"}
                           : FirstCatchRow(*report.control));
    rows.back()[0] = "(control)";
  }
  for (const FaultRow& row : report.faults)
    rows.push_back(grid ? GridRow(report, row) : FirstCatchRow(row));
  return rows;
}

std::string FaultsSummary(const FaultsReport& report) {
  return fmt::format("{} of {} faults caught in {:.0f} s; 'lockstep repro FAULT' shows one",
                     Caught(report), report.faults.size(), report.seconds);
}

}  // namespace

Verdict FaultsReport::verdict() const {
  if (Caught(*this) < std::ssize(faults) || (control && control->failure)) return Verdict::kFail;
  const auto passed = [&](const std::string& suite) {
    return !control ||
           (control->suites.contains(suite) && control->suites.at(suite) == Status::kPass);
  };
  return !faults.empty() && std::ranges::all_of(suites, passed) ? Verdict::kPass
                                                                : Verdict::kUndecided;
}

std::string RenderText(const FaultsReport& report) {
  std::string text = Columns(FaultLines(report)) + "\n";
  if (report.control && report.control->failure)
    text += "The sound engine fails:\n" + FailureText(*report.control->failure);
  for (const FaultRow& row : report.faults) {
    if (!row.failure) text += fmt::format("{} survived: {}\n", row.name, row.what);
  }
  return text + fmt::format("{}: {}\n", UppercaseName(report.verdict()), FaultsSummary(report));
}

Document DocumentOf(const FaultsReport& report) {
  Document document{"Planted faults on " + report.model, report, report.verdict(),
                    FaultsSummary(report)};
  const std::vector<std::vector<std::string>> lines = FaultLines(report);
  Table& table = document.tables.emplace_back(Table{"", lines.front()});
  for (const std::vector<std::string>& line : std::span(lines).subspan(1)) {
    table.rows.emplace_back();
    for (const std::string& text : line) {
      const bool good = text == "caught" || text == "clean";
      table.rows.back().emplace_back(text, good                 ? Tone::kGood
                                           : text == "SURVIVED" ? Tone::kBad
                                                                : Tone::kPlain);
    }
  }
  if (report.control && report.control->failure) {
    document.failures.push_back({"The sound engine fails\n" + FailureText(*report.control->failure),
                                 report.control->failure->location.differences});
  }
  for (const FaultRow& row : report.faults) {
    if (!row.failure) {
      document.notes.push_back(fmt::format("{} survived: {}", row.name, row.what));
      continue;
    }
    document.failures.push_back(
        {fmt::format("{}: {}\n{}", row.name, row.what, FailureText(*row.failure)),
         row.failure->location.differences});
  }
  return document;
}

Json JsonOf(const FaultsReport& report) {
  Json json = ReportJson("faults", report, report.verdict());
  if (report.control) {
    json["cases"].push_back(RowJson(*report.control, "control", !report.control->failure));
    json["cases"].back()["name"] = "control";
  }
  for (const FaultRow& row : report.faults)
    json["cases"].push_back(RowJson(row, "faults", row.failure.has_value()));
  return json;
}

}  // namespace lockstep
