#include "reports/bench_row.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/units.h"
#include "reports/agent_report.h"
#include "reports/report_json.h"

namespace lockstep {

std::string RowLabel::What() const {
  if (kind == RowKind::kBatch) return fmt::format("batch {}", sequences);
  if (kind == RowKind::kSpeculative) return fmt::format("speculative {}%", acceptance_percent);
  return std::string(lockstep::Name(kind)) + (block > 0 ? " " + std::to_string(block) : "");
}

std::string RowLabel::Where() const {
  return ShortCount(context) + (planted ? " planted" : " fed");
}

std::string_view Name(Outcome outcome) {
  return std::array{
      "right", "wrong", "crashed", "out of memory", "unable", "undecided"}[static_cast<size_t>(
      outcome)];
}

int64_t Sample::RatedTokens() const {
  int64_t unseen = 0;
  for (const TurnSample& turn : turns) unseen += turn.unseen;
  return turns.empty() ? (end - start) * sequences : unseen;
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TurnSample, kind, tokens, unseen, reused, seconds, store_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Sample, sequences, outcome, detail, location,
                                                log_end, against, exact, start, end, turns,
                                                computed, reused, through_prompt, seconds,
                                                first_token_seconds, device_seconds, peak_bytes,
                                                device_peak_bytes, snapshot_bytes, logical_bytes,
                                                committed_bytes, work, digest, variant)

Json SampleJson(const Sample& sample) { return sample; }
Sample SampleOf(const Json& json) { return json; }

bool BenchRow::IsCutShort() const {
  return samples.empty() || samples.back().outcome == Outcome::kOutOfMemory ||
         samples.back().outcome == Outcome::kUndecided;
}

Status BenchRow::status() const {
  if (right()) return Status::kPass;
  const Outcome outcome = samples.empty() ? Outcome::kUndecided : samples.back().outcome;
  if (outcome == Outcome::kWrong || outcome == Outcome::kCrashed) return Status::kFail;
  return outcome == Outcome::kUnable && !required ? Status::kSkip : Status::kUndecided;
}

std::string BenchRow::Trouble() const {
  return samples.empty() ? std::string(kDeadlinePassed) : samples.back().detail;
}

std::vector<double> BenchRow::Rates() const {
  LOCKSTEP_ASSERT(right());
  std::vector<double> rates;
  rates.reserve(samples.size());
  for (const Sample& s : samples) rates.push_back(static_cast<double>(s.RatedTokens()) / s.seconds);
  return rates;
}

double BenchRow::Median(double Sample::*seconds) const {
  std::vector<double> values(samples.size());
  std::ranges::transform(samples, values.begin(), seconds);
  return MedianInterval(values, 0).median;
}

int64_t BenchRow::Most(int64_t Sample::*bytes) const {
  return std::ranges::max(samples, {}, bytes).*bytes;
}

Json IntervalJson(const Interval& interval) {
  return {{"low", interval.low}, {"high", interval.high}, {"confidence", interval.confidence}};
}

Json RowJson(const BenchRow& row, std::string_view suite) {
  const RowLabel& label = row.label;
  Json json = {{"suite", suite},
               {"name", label.Name()},
               {"status", Name(row.status())},
               {"row", Name(label.kind)},
               {"block", label.block},
               {"context", label.context},
               {"state", label.planted ? "planted" : "fed"}};
  if (label.kind == RowKind::kBatch) json["sequences"] = label.sequences;
  if (label.kind == RowKind::kSpeculative) json["acceptance_percent"] = label.acceptance_percent;
  if (!row.right()) json["detail"] = row.Trouble();
  if (row.samples.empty()) return json;
  const Sample& last = row.samples.back();
  json["outcome"] = Name(last.outcome);
  if (!last.location.tensor.empty()) json["location"] = LocationJson(last.location);
  if (last.outcome == Outcome::kWrong && last.variant > 0) json["variant"] = last.variant;
  if (!last.log_end.empty()) json["log_end"] = last.log_end;
  if (!row.right()) return json;
  const Sample& first = row.samples.front();
  json.update({{"against", first.against},
               {"start", first.start},
               {"end", first.end},
               {"computed", first.computed},
               {"reused", first.reused},
               {"through_prompt", first.through_prompt},
               {"runs", row.samples.size()},
               {"tok_s", row.Rate().median},
               {"tok_s_interval", IntervalJson(row.Rate())},
               {"tok_s_runs", row.Rates()},
               {"seconds", row.Median(&Sample::seconds)},
               {"peak_bytes", row.Most(&Sample::peak_bytes)},
               {"logical_bytes", first.logical_bytes}});
  if (first.first_token_seconds > 0)
    json["first_token_seconds"] = row.Median(&Sample::first_token_seconds);
  if (first.device_peak_bytes > 0) json["device_peak_bytes"] = row.Most(&Sample::device_peak_bytes);
  if (first.device_seconds > 0) json["device_seconds"] = row.Median(&Sample::device_seconds);
  if (first.snapshot_bytes > 0) json["snapshot_bytes"] = first.snapshot_bytes;
  if (!first.committed_bytes.empty()) json["committed_bytes"] = first.committed_bytes;
  if (!first.work.empty()) json["work"] = first.work;
  if (!first.digest.empty()) json["digest"] = first.digest;
  if (label.kind == RowKind::kAgent) json.update(AgentJson(row));
  return json;
}

Cell OutcomeCell(const BenchRow& row) {
  Cell cell = StatusCell(row.status());
  if (!row.right() && !row.samples.empty()) cell.text = Name(row.samples.back().outcome);
  return cell;
}

Cell RateCell(const BenchRow& row) {
  return row.right() ? Figure(row.Rate().median) : StatusCell(row.status());
}

std::string IntervalText(const Interval& interval) {
  return interval.confidence == 0 ? "" : Figure(interval.low) + " - " + Figure(interval.high);
}

void ExplainRow(const BenchRow& row, const std::string& who, Document& document) {
  if (row.right()) return;
  const std::string lead = who.empty() ? "" : who + ": ";
  if (row.status() != Status::kFail) {
    const std::string note =
        fmt::format("{}: {}{}{}", row.status() == Status::kSkip ? "left out" : "undecided", lead,
                    row.samples.empty() || row.samples.back().outcome >= Outcome::kUnable
                        ? ""
                        : row.label.Name() + ": ",
                    row.Trouble());
    if (std::ranges::count(document.notes, note) == 0) document.notes.push_back(note);
    return;
  }
  const Sample& sample = row.samples.back();
  std::string body = "  " + sample.detail + "\n";
  if (!sample.log_end.empty()) body += "  the end of its log:\n";
  std::istringstream log(sample.log_end);
  for (std::string line; std::getline(log, line);) body += "  | " + line + "\n";
  // One cause often fails many rows.
  if (std::ranges::any_of(document.failures, [&](const Failure& f) {
        return f.text.starts_with("FAIL " + lead) && f.text.ends_with(body);
      }))
    return;
  const std::string tokens =
      sample.variant == 0
          ? ""
          : fmt::format(" (--variant {} gives its tokens to the first run)", sample.variant);
  document.failures.push_back({fmt::format("FAIL {}{}{}\n{}", lead, row.label.Name(), tokens, body),
                               sample.location.differences});
}

std::string RowReasons(const std::vector<BenchRow>& rows) {
  std::map<Status, std::vector<std::string>> reasons;
  for (const BenchRow& row : rows) {
    if (!row.right()) reasons[row.status()].push_back(row.Trouble());
  }
  return ReasonsText("Missing", reasons[Status::kUndecided]) +
         ReasonsText("Left out", reasons[Status::kSkip]);
}

void ExplainChecks(const std::vector<BenchRow>& rows, Document& document) {
  std::set<std::string> ways;
  for (const BenchRow& row : rows) {
    if (row.right()) ways.insert(row.samples.front().against);
  }
  for (const std::string& way : ways)
    document.notes.push_back((ways.size() == 1 ? "Each timed run was compared with "
                                               : "Some timed runs were compared with ") +
                             way + ".");
  if (std::ranges::any_of(rows, [](const BenchRow& row) {
        return row.right() && row.samples.size() > 1 && row.Rate().confidence < 0.95;
      }))
    document.notes.emplace_back("With fewer than 6 runs an interval is only their range.");
}

}  // namespace lockstep
