#include "reports/check_grid.h"

#include <algorithm>

#include "base/units.h"

namespace lockstep {

std::vector<CaseLabel> GridRows(const CheckReport& report) {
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
  return rows;
}

GridCell GridCellOf(const CheckReport& report, const CaseLabel& row, const Reach& column) {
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
    sum.peak_bytes =
        std::max(sum.peak_bytes, c.device_peak_bytes > 0 ? c.device_peak_bytes : c.peak_bytes);
    // Those on the way to a long context are faster, and would flatter it.
    if (4 * c.end < 3 * farthest) continue;
    sum.timed_tokens += c.timed_tokens;
    sum.timed_seconds += c.timed_seconds;
  }
  if (counts.empty()) return {};
  if (counts.contains(Status::kFail)) return {"FAIL", Tone::kBad};
  if (counts.contains(Status::kUndecided)) return {"undecided", Tone::kDoubt};
  if (!counts.contains(Status::kPass)) return {"skip", Tone::kDoubt};
  const bool part = counts.contains(Status::kSkip);
  return {std::string(part ? "part" : "pass") + (sum.against == Against::kReference ? "" : "*"),
          part ? Tone::kDoubt : Tone::kGood, true,
          sum.timed_seconds > 0 ? static_cast<double>(sum.timed_tokens) / sum.timed_seconds : 0,
          sum.peak_bytes};
}

std::string ColumnTitle(const Reach& column) {
  const bool cut_short =
      !column.planted && column.tried_end > 0 && column.tried_end < column.context;
  return (cut_short ? WithCommas(column.tried_end) + " of " : "") +
         (column.context % 1024 == 0 ? ShortCount(column.context) : WithCommas(column.context)) +
         (column.planted ? " planted" : " fed");
}

}  // namespace lockstep
