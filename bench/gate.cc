#include "bench/gate.h"

#include <algorithm>

#include "bench/bench.h"
#include "bench/run_checks.h"
#include "harness/traces/goldens.h"

namespace lockstep {
namespace {

bool IsOpen(const GateRow& row, double threshold) {
  if (!row.baseline) return row.candidate.samples.empty();
  return row.candidate.may_go_on() && row.baseline->may_go_on() &&
         row.ChangeAt(threshold) == Change::kUndecided;
}

// Compared only within the noise of rounding, it could otherwise be quietly wrong.
void DemandSameBits(GateRow& row, const Sampler& sampler, const GateOptions& gate) {
  if (row.Ratio() && row.baseline->samples.back().exact && !row.candidate.samples.back().exact &&
      sampler.FactsOf(gate.candidate).name == sampler.FactsOf(*gate.baseline).name)
    MarkWrong(row.candidate.samples.back(),
              "it no longer has lockstep's bits, as the baseline has");
}

void TakePairs(GateReport& report, Sampler& sampler, const GateOptions& gate, int64_t repeats) {
  const size_t count = report.rows.size();
  const auto is_open = [&](const GateRow& row) { return IsOpen(row, gate.threshold); };
  for (int64_t round = 0; round < repeats && sampler.HasTime(); ++round) {
    const size_t done = count - std::ranges::count_if(report.rows, is_open);
    if (done == count) return;
    for (GateRow& row : report.rows) {
      if (!is_open(row) || !sampler.HasTime()) continue;
      for (size_t i = 0; i < 2; ++i) {
        if (IndexInRound(round, i, 2) == 0) {
          sampler.Take(gate.candidate, row.candidate, done, count);
        } else if (gate.baseline) {
          sampler.Take(*gate.baseline, *row.baseline, done, count);
        }
      }
      DemandSameBits(row, sampler, gate);
    }
  }
}

}  // namespace

GateReport RunGate(const Model& model, Launcher& launcher, const GateOptions& gate,
                   const BenchOptions& options) {
  GateReport report;
  report.threshold = gate.threshold;
  for (const BenchRow& row : options.Rows(model.config()))
    report.rows.push_back({row, gate.baseline ? std::optional(row) : std::nullopt});
  Sampler sampler(model, launcher, options);
  if (gate.stored) gate.stored->DemandSame(sampler.fingerprint(), model.revision, options);
  for (const Path& golden : gate.goldens) {
    if (launcher.signals.Came()) throw Interrupted();
    options.progress(report.exact.size(), gate.goldens.size(), golden.filename());
    const GoldenResult result = VerifyGolden(golden, "", options.knobs);
    report.exact.push_back({"golden", golden.filename(), result.status,
                            result.status == Status::kPass ? "" : result.detail});
  }
  TakePairs(report, sampler, gate, options.repeats);
  std::vector<BenchRow*> rows;
  rows.reserve(report.rows.size());
  for (GateRow& row : report.rows) rows.push_back(&row.candidate);
  options.RequireWhatWasNamed(rows);
  sampler.Describe(gate.candidate, report);
  if (gate.baseline) report.baseline = sampler.FactsOf(*gate.baseline);
  const auto has_ratio = [](const GateRow& row) { return row.Ratio().has_value(); };
  if (report.baseline && std::ranges::any_of(report.rows, has_ratio) &&
      report.baseline->can.contains("prompt") != report.engine.can.contains("prompt"))
    report.notes.emplace_back(
        "Only one of the engines takes prompts, so only its times include a prefix cache.");
  if (!gate.stored) return report;
  if (!gate.stored->IsComplete())
    report.left_out.emplace_back("the stored report lacks the digest or the work of some rows");

  const auto goldens = std::ssize(report.exact);
  for (const GateRow& row : report.rows)
    std::ranges::copy(gate.stored->Compare(row.candidate), std::back_inserter(report.exact));
  if (std::ranges::count(std::span(report.exact).subspan(goldens), Status::kFail,
                         &ExactCase::status) > 0) {
    const std::string knobs = gate.stored->OtherKnobs(report.knobs);
    report.notes.push_back(
        (knobs.empty() ? "" : "The stored report was made with " + knobs + ". ") +
        "If a change of bytes or work is meant, store this run's report.json in its place.");
  }
  return report;
}

}  // namespace lockstep
