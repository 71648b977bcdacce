#include "bench/stored_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"
#include "reports/report_json.h"

namespace lockstep {
namespace {

Counts CountsIn(const Field& row, const std::string& key, const std::string& suffix = "") {
  Counts counts;
  if (!row.Has(key)) return counts;
  for (const auto& [name, value] : row[key].Members())
    counts[name + suffix] = row[key][name].Integer(0, INT64_MAX);
  return counts;
}

Counts BytesIn(const Field& row) {
  Counts bytes = CountsIn(row, "logical_bytes", ", logical");
  bytes.merge(CountsIn(row, "committed_bytes", ", committed"));
  if (row.Has("snapshot_bytes"))
    bytes["the snapshot"] = row["snapshot_bytes"].Integer(0, INT64_MAX);
  return bytes;
}

RowLabel LabelIn(const Field& row) {
  const auto* const kind = std::ranges::find(kRowWords, row["row"].Text());
  if (kind == kRowWords.end())
    row["row"].Reject(fmt::format("must be one of {}", fmt::join(kRowWords, ", ")));
  if (row["state"].Text() != "fed" && row["state"].Text() != "planted")
    row["state"].Reject("must be fed or planted");
  return {static_cast<RowKind>(kind - kRowWords.begin()),
          row["block"].Integer(0, kMaxContext),
          row["context"].Integer(2, kMaxContext),
          row["state"].Text() == "planted",
          row.Has("sequences") ? row["sequences"].Integer(1, kMostSlotLimits.slots) : 1,
          row.Has("acceptance_percent") ? row["acceptance_percent"].Integer(0, 100) : 0};
}

// Counts that the stored report lacks are new, and no difference.
ExactCase CompareCounts(std::string suite, std::string name, const Counts& got,
                        const Counts& stored) {
  std::vector<std::string> differences;
  for (const auto& [what, count] : stored) {
    const auto found = got.find(what);
    if (found == got.end() || found->second != count)
      differences.push_back(fmt::format(
          "{} is {}, and was {}", what,
          found == got.end() ? "not reported" : WithCommas(found->second), WithCommas(count)));
  }
  return {std::move(suite), std::move(name), differences.empty() ? Status::kPass : Status::kFail,
          fmt::format("{}", fmt::join(differences, "; "))};
}

}  // namespace

StoredReport::StoredReport(const Path& path) : path_(path) {
  const Json json = ReadJson(path, kMaxStoredReportBytes);
  const Field report(json, path_);
  if (!report.Has("kind") || (report["kind"].Text() != "bench" && report["kind"].Text() != "gate"))
    Refuse("{}: not a report of bench or gate", path_);
  report["version"].Integer(kReportVersion, kReportVersion);
  report["arithmetic"].Integer(kArithmeticVersion, kArithmeticVersion);
  model_ = report["model"].Text();
  revision_ = report["revision"].Text();
  if (revision_ != "1017" && revision_ != "original")
    report["revision"].Reject("must be 1017 or original");
  fingerprint_ = report["fingerprint"].Text();
  sizes_ = {report["tokens"].Integer(1, kMaxContext), report["steps"].Integer(1, kMaxContext)};
  seed_ = report["seed"].Unsigned();
  for (const auto& [name, value] : report["knobs"].Members())
    knobs_[name] = report["knobs"][name].Text();
  for (const Field& row : report["cases"].Items()) {
    const std::string outcome = row.Has("outcome") ? row["outcome"].Text() : "";
    if (outcome == Name(Outcome::kWrong) || outcome == Name(Outcome::kCrashed))
      Refuse("{}: its row '{}' failed, so a candidate cannot be compared with it", path_,
             Excerpt(row["name"].Text()));
    if (outcome.empty() || outcome == Name(Outcome::kUnable) ||
        outcome == Name(Outcome::kOutOfMemory) || outcome == Name(Outcome::kUndecided))
      continue;
    if (outcome != Name(Outcome::kRight))
      row["outcome"].Reject("must be one that lockstep writes, such as right");
    const RowLabel label = LabelIn(row);
    rows_[label.Name()] = {label, row.Has("digest") ? row["digest"].Text() : "", BytesIn(row),
                           CountsIn(row, "work")};
  }
  if (rows_.empty())
    Refuse("{}: no row in it was right, so there is nothing to compare a candidate with", path_);
}

void StoredReport::Adopt(BenchOptions& options) const {
  options.sizes = sizes_;
  options.seed = seed_;
  options.kinds.clear();
  options.contexts.clear();
  std::vector<int64_t> blocks, sequences, percents;
  for (const auto& [name, row] : rows_) {
    options.kinds.push_back(row.label.kind);
    options.contexts.push_back({row.label.context, row.label.planted});
    if (row.label.kind == RowKind::kReplay) blocks.push_back(row.label.block);
    if (row.label.kind == RowKind::kBatch) sequences.push_back(row.label.sequences);
    if (row.label.kind == RowKind::kSpeculative) percents.push_back(row.label.acceptance_percent);
  }
  if (!blocks.empty()) options.blocks = std::move(blocks);
  if (!sequences.empty()) options.sequences = std::move(sequences);
  if (!percents.empty()) options.acceptance_percents = std::move(percents);
}

void StoredReport::DemandSame(const Digest& fingerprint, Revision revision,
                              const BenchOptions& options) const {
  if (Hex(fingerprint) != fingerprint_)
    Refuse("{}: it was made with other weights, those of {}", path_, Excerpt(model_));
  if (Name(revision) != revision_ || options.seed != seed_ ||
      options.sizes.tokens != sizes_.tokens || options.sizes.steps != sizes_.steps)
    Refuse("{}: it was made with --revision {} --seed {} --tokens {} --steps {}", path_, revision_,
           seed_, sizes_.tokens, sizes_.steps);
}

std::vector<ExactCase> StoredReport::Compare(const BenchRow& row) const {
  const std::string name = row.label.Name();
  const auto found = rows_.find(name);
  if (found == rows_.end()) {
    if (!row.right()) return {};
    return {{"golden", name, Status::kUndecided,
             fmt::format("the stored report has no {}; store a report that has it, or leave it out "
                         "of --rows, --blocks and --contexts",
                         name)}};
  }
  if (!row.right())
    return {{"golden", name, row.IsCutShort() ? Status::kUndecided : Status::kFail,
             "the stored report has this row, and now: " + row.Trouble()}};
  const Row& stored = found->second;
  const Json json = RowJson(row, "");
  const Field now(json, name);
  std::vector<ExactCase> cases;
  if (!stored.digest.empty() && row.samples.front().exact && row.samples.front().digest.empty()) {
    cases.push_back(
        {"golden", name, Status::kUndecided,
         "the engine's cache is not in DSV41_PREFIX_CACHE_DIR, so it was given other tokens"});
  } else if (!stored.digest.empty()) {
    const std::string& digest = row.samples.front().digest;
    cases.push_back({"golden", name, digest == stored.digest ? Status::kPass : Status::kFail,
                     digest == stored.digest ? ""
                     : digest.empty()
                         ? "it no longer has lockstep's bits to compare"
                         : "its logits or its state have other bits than those stored"});
  }
  cases.push_back(CompareCounts("bytes", name, BytesIn(now), stored.bytes));
  if (!stored.work.empty())
    cases.push_back(CompareCounts("work", name, CountsIn(now, "work"), stored.work));
  return cases;
}

bool StoredReport::IsComplete() const {
  return std::ranges::none_of(
      rows_, [](const auto& row) { return row.second.digest.empty() || row.second.work.empty(); });
}

std::string StoredReport::OtherKnobs(const std::map<std::string, std::string>& knobs) const {
  std::vector<std::string> others;
  for (const auto& [name, value] : knobs_) {
    if (name.ends_with("_DIR") || (knobs.contains(name) && knobs.at(name) == value)) continue;
    others.push_back(Excerpt(name) + "=" + Excerpt(ShellWord(value)));
  }
  return fmt::format("{}", fmt::join(others, " "));
}

}  // namespace lockstep
