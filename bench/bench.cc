#include "bench/bench.h"

#include <algorithm>

namespace lockstep {

BenchReport RunBench(const Model& model, Launcher& launcher, const EngineCommand& engine_command,
                     const BenchOptions& options) {
  BenchReport report;
  report.rows = options.Rows(model.config());
  const size_t count = report.rows.size();
  Sampler sampler(model, launcher, options);
  for (int64_t round = 0; round < options.repeats; ++round) {
    for (size_t i = 0; i < count && sampler.HasTime(); ++i) {
      BenchRow& row = report.rows[IndexInRound(round, i, count)];
      if (row.may_go_on())
        sampler.Take(engine_command, row, round * count + i, options.repeats * count);
    }
  }
  std::vector<BenchRow*> rows;
  rows.reserve(report.rows.size());
  for (BenchRow& row : report.rows) rows.push_back(&row);
  options.RequireWhatWasNamed(rows);
  sampler.Describe(engine_command, report);
  const auto any = [&](const auto& holds) {
    return std::ranges::any_of(report.rows,
                               [&](const BenchRow& row) { return row.right() && holds(row); });
  };
  if (any([&](const BenchRow& row) { return std::ssize(row.samples) < options.repeats; }))
    report.missing.emplace_back(
        "the deadline passed before all repeats; give more --minutes, or fewer --repeats");
  if (any([](const BenchRow& row) {
        return row.label.kind == RowKind::kReplay &&
               2 * row.samples.front().reused < row.samples.front().start;
      }))
    report.notes.emplace_back(
        "In a replay its prefix cache missed, or gave less than half of the prefix. The rate "
        "counts only the new tokens, over all of the time.");
  return report;
}

}  // namespace lockstep
