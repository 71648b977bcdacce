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

std::vector<std::string> FirstCatchRow(const FaultsReport& report, const FaultRow& row) {
  if (report.StatusOf(row) == Status::kUndecided) return {row.name, "undecided"};
  if (!row.failure) return {row.name, "SURVIVED"};
  const CaseResult& failure = *row.failure;
  return {row.name, failure.label.suite,
          failure.smallest.empty() ? "-" : std::to_string(failure.smallest_feeds), Where(failure)};
}

std::vector<std::string> GridRow(const FaultsReport& report, const FaultRow& row) {
  std::vector<std::string> cells = {row.name};
  for (const std::string& suite : report.suites) {
    const Status status = row.suites.contains(suite) ? row.suites.at(suite) : Status::kSkip;
    cells.emplace_back(status == Status::kFail   ? "caught"
                       : status == Status::kPass ? "."
                                                 : Name(status));
  }
  return cells;
}

int64_t Caught(const FaultsReport& report) {
  return std::ranges::count_if(report.faults,
                               [](const FaultRow& row) { return row.failure.has_value(); });
}

Json RowJson(const FaultRow& row, const std::string& suite, Status outcome) {
  Json json = {{"suite", suite},   {"name", row.name},       {"status", Name(outcome)},
               {"what", row.what}, {"seconds", row.seconds}, {"caught_by", Json::array()}};
  for (const auto& [name, status] : row.suites) {
    if (status == Status::kFail) json["caught_by"].push_back(name);
  }
  if (row.failure) json["failure"] = CaseJson(*row.failure);
  if (outcome == Status::kFail)
    json["detail"] = row.failure ? row.failure->detail : "no suite caught it";
  if (outcome == Status::kUndecided) json["detail"] = row.missing;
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
    const bool clean = report.StatusOf(*report.control) == Status::kPass;
    rows.push_back(grid    ? GridRow(report, *report.control)
                   : clean ? std::vector<std::string>{"", "none", "-", "clean"}
                           : FirstCatchRow(report, *report.control));
    rows.back()[0] = "(control)";
  }
  for (const FaultRow& row : report.faults)
    rows.push_back(grid ? GridRow(report, row) : FirstCatchRow(report, row));
  return rows;
}

std::string FaultsSummary(const FaultsReport& report) {
  std::vector<std::string> missing;
  for (const FaultRow& row : report.faults) {
    if (report.StatusOf(row) == Status::kUndecided) missing.push_back(row.missing);
  }
  if (report.control && report.StatusOf(*report.control) == Status::kUndecided)
    missing.push_back(report.control->missing);
  return fmt::format("{} of {} faults caught in {:.0f} s; 'lockstep repro FAULT' shows one{}",
                     Caught(report), report.faults.size(), report.seconds,
                     ReasonsText("Missing", missing));
}

}  // namespace

Status FaultsReport::StatusOf(const FaultRow& row) const {
  const bool is_control = control && &row == &*control;
  if (row.failure) return PassIf(!is_control);
  const auto ran = [&](const std::string& suite) {
    return row.suites.contains(suite) && row.suites.at(suite) == Status::kPass;
  };
  return std::ranges::all_of(suites, ran) ? PassIf(is_control) : Status::kUndecided;
}

Verdict FaultsReport::verdict() const {
  std::vector<Status> statuses =
      StatusesOf(faults, [&](const FaultRow& row) { return StatusOf(row); });
  if (control && !faults.empty()) statuses.push_back(StatusOf(*control));
  return VerdictOf(statuses);
}

std::string RenderText(const FaultsReport& report) {
  std::string text = Columns(FaultLines(report)) + "\n";
  if (report.control && report.control->failure)
    text += "The engine fails without any fault:\n" + FailureText(*report.control->failure);
  for (const FaultRow& row : report.faults) {
    if (report.StatusOf(row) == Status::kFail)
      text += fmt::format("{} survived: {}\n", row.name, row.what);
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
    document.failures.push_back(
        {"The engine fails without any fault\n" + FailureText(*report.control->failure),
         report.control->failure->location.differences});
  }
  for (const FaultRow& row : report.faults) {
    if (!row.failure) {
      if (report.StatusOf(row) == Status::kFail)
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
    json["cases"].push_back(RowJson(*report.control, "control", report.StatusOf(*report.control)));
    json["cases"].back()["name"] = "control";
  }
  for (const FaultRow& row : report.faults)
    json["cases"].push_back(RowJson(row, "faults", report.StatusOf(row)));
  return json;
}

}  // namespace lockstep
