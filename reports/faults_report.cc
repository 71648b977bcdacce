#include "reports/faults_report.h"

#include <algorithm>

#include "model/json.h"
#include "model/units.h"
#include "reports/case_json.h"

namespace lockstep {
namespace {

constexpr int kFaultsReportVersion = 1;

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
  return json;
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

std::string RenderText(const FaultsReport& report, bool grid) {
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
  std::string text = Columns(rows) + "\n";
  if (report.control && report.control->failure)
    text += "The sound engine fails:\n" + FailureText(*report.control->failure);
  for (const FaultRow& row : report.faults) {
    if (!row.failure) text += fmt::format("{} survived: {}\n", row.name, row.what);
  }
  return text +
         fmt::format("{}: {} of {} faults caught in {:.0f} s; 'lockstep repro FAULT' shows one\n",
                     Shouted(report.verdict()), Caught(report), report.faults.size(),
                     report.seconds);
}

std::string RenderJson(const FaultsReport& report) {
  Json json = {{"version", kFaultsReportVersion},
               {"verdict", Name(report.verdict())},
               {"seconds", report.seconds},
               {"cases", Json::array()}};
  if (report.control) {
    json["cases"].push_back(RowJson(*report.control, "control", !report.control->failure));
    json["cases"].back()["name"] = "control";
  }
  for (const FaultRow& row : report.faults)
    json["cases"].push_back(RowJson(row, "faults", row.failure.has_value()));
  return DumpJson(json, 1) + "\n";
}

}  // namespace lockstep
