#include "reports/check_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "base/units.h"
#include "reports/check_grid.h"

namespace lockstep {
namespace {

std::string CellText(const GridCell& cell) {
  if (!cell.passed) return cell.verdict;
  const std::string rate = cell.tok_s == 0 ? "-" : Figure(cell.tok_s);
  return fmt::format("{:<5} {:>7} {:>5.0f}", cell.verdict, rate,
                     static_cast<double>(cell.peak_bytes) / (1 << 20));
}

std::string GridText(const CheckReport& report, const std::vector<Reach>& columns) {
  const std::vector<CaseLabel> rows = GridRows(report);
  if (rows.empty()) return "";
  std::vector<std::vector<std::string>> lines = {{"", ""}, {"suite", "block"}};
  for (const Reach& column : columns) {
    lines[0].push_back("| " + ColumnTitle(column));
    lines[1].emplace_back("|         tok/s   MiB");
  }
  for (const CaseLabel& row : rows) {
    lines.push_back({row.suite, row.block});
    for (const Reach& column : columns)
      lines.back().push_back("| " + CellText(GridCellOf(report, row, column)));
  }
  return Columns(lines) + "\n";
}

std::string ReachLine(const Reach& reach) {
  std::string line = ColumnTitle(reach) + ": ";
  if (reach.end == 0) return line + "no case passed";
  line += reach.planted
              ? "starts from a synthetic KV cache, up to position " + WithCommas(reach.end - 1)
              : WithCommas(reach.end) + " tokens";

  if (reach.reference_end == 0) return line + ", none compared with the reference";
  if (reach.reference_end == reach.end) return line;
  return line + ", compared with the reference up to position " +
         WithCommas(reach.reference_end - 1);
}

// Those of random shapes, and others that belong to no context.
std::string OutsideTheTable(const CheckReport& report) {
  std::map<std::string, std::pair<int64_t, int64_t>> counts;
  for (const CaseResult& c : report.cases) {
    if (c.label.context != 0) continue;
    counts[c.label.suite].first += c.status == Status::kPass ? 1 : 0;
    ++counts[c.label.suite].second;
  }
  std::string text;
  for (const auto& [suite, count] : counts) {
    text += fmt::format("{}, outside the table: {} of {} cases passed\n", suite,
                        WithCommas(count.first), WithCommas(count.second));
  }
  return text;
}

std::string Remarks(const CheckReport& report) {
  std::string text;
  std::map<std::pair<Status, std::string>, int64_t> reasons;
  int64_t cold_runs = 0;
  for (const CaseResult& c : report.cases) {
    if (c.status == Status::kSkip || c.status == Status::kUndecided)
      ++reasons[{c.status, c.detail}];
    if (c.status == Status::kPass && c.against == Against::kColdRun) ++cold_runs;
  }
  if (std::ranges::any_of(report.cases, &CaseResult::device_peak_bytes))
    text += "MiB are the device's, with the weights.\n";
  if (cold_runs > 0)
    text += fmt::format(
        "* {} compared with the engine's own cold prefill, not with the reference\n", cold_runs);
  for (const auto& [reason, count] : reasons)
    text += fmt::format("{} {}: {}\n", count,
                        reason.first == Status::kSkip ? "left out" : "undecided", reason.second);
  for (const std::string& note : report.notes) text += note + "\n";
  return text;
}

std::vector<std::string> DetailsOf(const CheckReport& report, Status status) {
  std::vector<std::string> details;
  for (const CaseResult& c : report.cases) {
    if (c.status == status) details.push_back(c.detail);
  }
  return details;
}

std::string FailuresText(const CheckReport& report) {
  std::string text;
  const std::vector<Failure> failures = FirstFailures(report);
  for (const Failure& failure : failures) text += "\n" + failure.text;
  const int64_t more = report.Count(Status::kFail) - std::ssize(failures);
  if (more > 0)
    text += fmt::format("\nreport.json has {} more failure{}.\n", WithCommas(more),
                        more == 1 ? "" : "s");
  return text.empty() ? text : text + "\n";
}

}  // namespace

std::string FailureLine(const CaseResult& failure) {
  if (!failure.mechanism.empty())
    return fmt::format("failed in {}: {}", failure.label.suite, failure.detail);
  return fmt::format("failed in {}: {}: {}", failure.label.suite, failure.label.name,
                     failure.detail);
}

std::string FindingText(const std::string& detail, const Location& location) {
  return "  " + detail + "\n" +
         (location.surroundings.empty() ? "" : "  that is " + location.surroundings + "\n");
}

std::string FailureText(const CaseResult& failure, const std::string& engine) {
  const bool diagnosed = !failure.mechanism.empty();
  std::string text = fmt::format("FAIL {}: {}\n", failure.label.suite,
                                 diagnosed ? failure.mechanism : failure.label.name);
  if (diagnosed) {
    text += fmt::format(
        "  seen: {}\n  case: {}{}\n", failure.location.Text(), failure.label.name,
        failure.location.position < 0 ? "" : failure.detail.substr(failure.mechanism.size()));
    if (!failure.smallest.empty()) text += "  smallest case: " + failure.smallest + "\n";
  } else if (failure.smallest.empty()) {
    text += FindingText(failure.detail, failure.location);
    if (!failure.probe.empty() && !failure.location.tensor.empty())
      text += "  " + failure.location.Text() + "\n";
  } else {
    text += fmt::format("  {}\n  shrunk to {}\n{}", failure.detail, failure.smallest,
                        FindingText(failure.smallest_detail, failure.location));
  }
  if (!failure.log_end.empty()) text += "  the end of its log:\n";
  std::istringstream log(failure.log_end);
  for (std::string line; std::getline(log, line);) text += "  | " + line + "\n";
  if (failure.repro.empty()) return text;
  return text +
         fmt::format(
             "  lockstep repro {1}{0}\n", engine.empty() ? "" : " --engine " + ShellWord(engine),
             ShellWord(failure.repro.starts_with('-') ? "./" + failure.repro : failure.repro));
}

std::vector<Failure> FirstFailures(const CheckReport& report) {
  std::vector<Failure> failures;
  std::set<std::string> suites;
  for (const CaseResult& c : report.cases) {
    const bool consequence =
        c.against == Against::kProbe && c.failure == FailureKind::kMismatch && c.mechanism.empty();
    if (c.status == Status::kFail && !consequence && suites.insert(c.label.suite).second)
      failures.push_back({FailureText(c, report.engine_command), c.location.differences});
  }
  return failures;
}

std::string CheckTitle(const CheckReport& report) {
  if (report.external()) {
    return fmt::format(
        "{}, at the widths of {}{}", report.engine, report.model,
        report.can.empty() ? "" : fmt::format("; it offers {}", fmt::join(report.can, ", ")));
  }
  return fmt::format("{}, revision {}, {}, {} thread{}{}", report.model, report.revision,
                     report.isa, report.threads, report.threads == 1 ? "" : "s",
                     (report.ranks > 1 ? fmt::format(", {} ranks", report.ranks) : "") +
                         (report.fault.empty() ? "" : ", with " + report.fault + " planted"));
}

std::string CheckRemarks(const CheckReport& report) {
  if (report.external()) return OutsideRemarks(report) + Remarks(report);
  std::string text;
  for (const Reach& reach : Reaches(report)) text += ReachLine(reach) + "\n";
  return text + OutsideTheTable(report) + Remarks(report);
}

std::string CheckSummary(const CheckReport& report) {
  std::string counts = fmt::format(
      "{} in {:.0f} s", CountsText(StatusesOf(report.cases, &CaseResult::status)), report.seconds);
  if (report.interrupted) return counts + ". It was interrupted";
  if (report.verdict() == Verdict::kFail)
    return counts + (report.Diagnosis().empty() ? "" : ". First: " + report.Diagnosis());
  if (report.verdict() == Verdict::kUndecided)
    return counts + ReasonsText("Missing", DetailsOf(report, Status::kUndecided));
  std::vector<std::string> limits = report.limits;
  for (const Reach& reach : Reaches(report)) {
    if (!reach.planted && reach.end > 0 && reach.end < reach.context)
      limits.push_back(ColumnTitle(reach));
    if (reach.reference_end == 0 && reach.end > 0 && report.Count(Status::kSkip) > 0)
      limits.push_back(ColumnTitle(reach) + " without the reference");
  }
  return counts + ReasonsText("Left out", DetailsOf(report, Status::kSkip)) +
         ReasonsText("Reach", limits);
}

std::string RenderText(const CheckReport& report) {
  return fmt::format(
      "{}\n\n{}{}{}{}: {}\n", CheckTitle(report),
      !report.external() ? GridText(report, Reaches(report)) : OutsideGridText(report),
      CheckRemarks(report), FailuresText(report), UppercaseName(report.verdict()),
      CheckSummary(report));
}

}  // namespace lockstep
