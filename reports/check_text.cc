#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "model/units.h"
#include "reports/check_report.h"

namespace lockstep {
namespace {

std::string ColumnTitle(const Reach& column) {
  const bool cut_short =
      !column.planted && column.tried_end > 0 && column.tried_end < column.context;
  return (cut_short ? WithCommas(column.tried_end) + " of " : "") +
         (column.context % 1024 == 0 ? ShortCount(column.context) : WithCommas(column.context)) +
         (column.planted ? " planted" : " fed");
}

// The verdict, speed and memory of the cases that share a suite, a block size and a context.
std::string Cell(const CheckReport& report, const CaseLabel& row, const Reach& column) {
  std::vector<CaseResult> cases;
  int64_t farthest = 0;
  for (const CaseResult& c : report.cases) {
    if (c.label.suite != row.suite || c.label.block != row.block ||
        c.label.context != column.context || c.planted != column.planted)
      continue;
    cases.push_back(c);
    if (c.status == Status::kPass && c.timed_seconds > 0) farthest = std::max(farthest, c.end);
  }
  std::map<Status, int64_t> counts;
  CaseResult sum;
  for (const CaseResult& c : cases) {
    ++counts[c.status];
    if (c.status != Status::kPass) continue;
    if (c.against != Against::kReference) sum.against = c.against;
    sum.peak_bytes = std::max(sum.peak_bytes, c.peak_bytes);
    // Those on the way to a long context are faster, and would flatter it.
    if (4 * c.end < 3 * farthest) continue;
    sum.timed_tokens += c.timed_tokens;
    sum.timed_seconds += c.timed_seconds;
  }
  if (counts.empty()) return "-";
  if (counts.contains(Status::kFail)) return "FAIL";
  if (!counts.contains(Status::kPass)) return "skip";
  std::string verdict = counts.contains(Status::kSkip) ? "part" : "pass";
  if (sum.against != Against::kReference) verdict += "*";
  std::string rate = "-";
  if (sum.timed_seconds > 0) {
    const double tok_s = static_cast<double>(sum.timed_tokens) / sum.timed_seconds;
    rate = tok_s < 100 ? fmt::format("{:.1f}", tok_s) : WithCommas(std::llround(tok_s));
  }
  return fmt::format("{:<5} {:>7} {:>5.0f}", verdict, rate,
                     static_cast<double>(sum.peak_bytes) / (1 << 20));
}

std::string Table(const CheckReport& report, const std::vector<Reach>& columns) {
  std::vector<CaseLabel> rows;
  for (const CaseResult& c : report.cases) {
    if (c.label.context == 0) continue;
    const auto same_suite = [&](const CaseLabel& row) { return row.suite == c.label.suite; };
    const auto same = [&](const CaseLabel& row) {
      return same_suite(row) && row.block == c.label.block;
    };
    if (std::ranges::any_of(rows, same)) continue;
    const auto last = std::find_if(rows.rbegin(), rows.rend(), same_suite);
    rows.insert(last == rows.rend() ? rows.end() : last.base(), c.label);
  }
  if (rows.empty()) return "";
  std::vector<std::vector<std::string>> lines = {{"", ""}, {"suite", "block"}};
  for (const Reach& column : columns) {
    lines[0].push_back("| " + ColumnTitle(column));
    lines[1].emplace_back("|         tok/s   MiB");
  }
  for (const CaseLabel& row : rows) {
    lines.push_back({row.suite, row.block});
    for (const Reach& column : columns) lines.back().push_back("| " + Cell(report, row, column));
  }
  return Columns(lines) + "\n";
}

std::string ReachLine(const Reach& reach) {
  std::string line = ColumnTitle(reach) + ": ";
  if (reach.end == 0) return line + "no case passed";
  line += reach.planted ? "from made-up states, up to position " + WithCommas(reach.end - 1)
                        : WithCommas(reach.end) + " tokens";

  if (reach.reference_end == 0) return line + ", none held to the reference";
  if (reach.reference_end == reach.end) return line;
  return line + ", held to the reference up to position " + WithCommas(reach.reference_end - 1);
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
  std::map<std::string, int64_t> skips;
  int64_t cold_runs = 0;
  for (const CaseResult& c : report.cases) {
    if (c.status == Status::kSkip) ++skips[c.detail];
    if (c.status == Status::kPass && c.against == Against::kColdRun) ++cold_runs;
  }
  if (cold_runs > 0)
    text +=
        fmt::format("* {} held to the engine's own cold run, not to the reference\n", cold_runs);
  for (const auto& [reason, count] : skips) text += fmt::format("{} skipped: {}\n", count, reason);
  for (const std::string& suite : report.suites) {
    const auto of_suite = [&](const CaseResult& c) { return c.label.suite == suite; };
    if (std::ranges::none_of(report.cases, of_suite))
      text += suite + " has no case in these contexts\n";
  }
  for (const std::string& note : report.notes) text += note + "\n";
  return text;
}

// The first of each suite.
std::string Failures(const CheckReport& report) {
  std::string text;
  std::set<std::string> suites;
  for (const CaseResult& c : report.cases) {
    if (c.status == Status::kFail && suites.insert(c.label.suite).second)
      text += "\n" + FailureText(c, report.engine_command);
  }
  const int64_t more = report.Count(Status::kFail) - std::ssize(suites);
  if (more > 0) text += fmt::format("\nreport.json has {} more failures.\n", WithCommas(more));
  return text.empty() ? text : text + "\n";
}

}  // namespace

std::string FindingText(const std::string& detail, const Location& location) {
  return "  " + detail + "\n" +
         (location.surroundings.empty() ? "" : "  that is " + location.surroundings + "\n");
}

std::string FailureText(const CaseResult& failure, const std::string& engine) {
  std::string text = fmt::format("FAIL {}: {}\n", failure.label.suite, failure.label.name);
  if (failure.smallest.empty()) {
    text += FindingText(failure.detail, failure.location);
  } else {
    text += fmt::format("  {}\n  shrunk to {}\n{}", failure.detail, failure.smallest,
                        FindingText(failure.smallest_detail, failure.location));
  }
  if (!failure.probe.empty() && !failure.location.tensor.empty())
    text += "  " + failure.location.Text() + "\n";
  if (!failure.log_end.empty()) text += "  the end of its log:\n";
  std::istringstream log(failure.log_end);
  for (std::string line; std::getline(log, line);) text += "  | " + line + "\n";
  if (failure.repro.empty()) return text;
  return text +
         fmt::format(
             "  lockstep repro {1}{0}\n", engine.empty() ? "" : " --engine " + ShellWord(engine),
             ShellWord(failure.repro.starts_with('-') ? "./" + failure.repro : failure.repro));
}

std::string RenderText(const CheckReport& report) {
  const std::vector<Reach> columns = Reaches(report);
  std::string text = fmt::format(
      "{}, revision {}, {}, {} thread{}{}\n\n{}", report.model, report.revision, report.isa,
      report.threads, report.threads == 1 ? "" : "s",
      report.fault.empty() ? "" : ", with " + report.fault + " planted", Table(report, columns));
  for (const Reach& reach : columns) text += ReachLine(reach) + "\n";
  return (report.engine.empty() ? text + OutsideTheTable(report) : OutsideSummary(report)) +
         Remarks(report) + Failures(report) +
         fmt::format("{}: {} passed, {} failed, {} skipped in {:.0f} s\n",
                     Shouted(report.verdict()), report.Count(Status::kPass),
                     report.Count(Status::kFail), report.Count(Status::kSkip), report.seconds);
}

}  // namespace lockstep
