#include "cli/command.h"
#include "golden/compare.h"
#include "golden/trace_file.h"
#include "model/units.h"
#include "suites/stages.h"

namespace lockstep::cli {
namespace {

constexpr size_t kMostDatasetsShown = 12;

struct DiffFlags {
  ModelFlags model;
  std::string a, b;
  double tolerance = 0;
};

Verdict DiffTraces(const Trace& a, const Trace& b, std::optional<double> tolerance) {
  const TraceDifference difference = CompareTraces(a, b, tolerance);
  if (!difference.unmatched.empty()) {
    fmt::print("not compared, since only one trace has them: {} datasets, such as {}\n",
               difference.unmatched.size(), Excerpt(difference.unmatched.front()));
  }
  if (difference.datasets.empty()) {
    if (difference.compared_values == 0) {
      fmt::print("UNDECIDED: the traces have no results in common\n");
      return Verdict::kUndecided;
    }
    fmt::print("PASS: {} values in {} datasets {}\n", WithCommas(difference.compared_values),
               difference.compared_datasets,
               tolerance ? fmt::format("differ by at most {:.3g}", difference.largest)
                         : "have the same bits");
    return Verdict::kPass;
  }
  std::vector<std::vector<std::string>> rows = {
      {"dataset", "values", "differing", "largest difference"}};
  for (size_t i = 0; i < difference.datasets.size(); ++i) {
    const DatasetDifference& d = difference.datasets[i];
    if (i >= kMostDatasetsShown && d.name != "logits") continue;
    rows.push_back({Excerpt(d.name), WithCommas(d.values), WithCommas(d.differing),
                    fmt::format("{:.3g}", d.largest)});
  }
  fmt::print("{}FAIL: {} datasets differ. First: {}\n", Columns(rows), difference.datasets.size(),
             difference.datasets.front().first);
  return Verdict::kFail;
}

Verdict DiffStages(const Model& model, const Trace& trace) {
  const std::vector<StageScore> scores = JudgeStages(model, trace);
  if (scores.empty()) {
    fmt::print("UNDECIDED: the trace holds no stage together with its inputs\n");
    return Verdict::kUndecided;
  }
  constexpr std::array kRules = {"",      "99.9% equal",         "within 1e-4", "within 2^-7",
                                 "equal", "equal, or at the cut"};
  std::vector<std::vector<std::string>> rows = {{"stage", "values", "equal", "rule", "verdict"}};
  std::string failures;
  for (const StageScore& s : scores) {
    const double equal =
        1 - static_cast<double>(s.unequal) / static_cast<double>(std::max<int64_t>(s.values, 1));
    rows.push_back({std::string(Info(s.stage).name), WithCommas(s.values),
                    fmt::format("{:.4f}%", 100 * equal), kRules[static_cast<size_t>(s.rule)],
                    s.passed() ? "pass" : "FAIL"});
    if (!s.passed()) failures += fmt::format("FAIL: {}\n", s.first);
  }
  fmt::print("{}{}", Columns(rows),
             failures.empty() ? "PASS: every stage follows from its inputs\n" : failures);
  return failures.empty() ? Verdict::kPass : Verdict::kFail;
}

}  // namespace

Action DiffCommand(CLI::App& app) {
  const auto flags = std::make_shared<DiffFlags>();
  app.add_option("A", flags->a, "A trace")->required();
  auto* const second = app.add_option("B", flags->b, "Another trace");
  auto* const tolerance =
      app.add_option("--tolerance", flags->tolerance,
                     "Let floats differ by this much; by default bits must agree");
  auto* const model =
      app.add_option("--model", flags->model.model,
                     "In place of B: judge each stage of A by the reference on this "
                     "model, from A's own inputs");
  flags->model.AddRevision(app);
  model->excludes(second)->excludes(tolerance);

  return [=](const Knobs& knobs) {
    if (model->count() > 0) return DiffStages(flags->model.Open(knobs), ReadTrace(flags->a));
    if (second->count() == 0) Refuse("diff needs a second trace, or --model");
    if (!(flags->tolerance >= 0 && std::isfinite(flags->tolerance)))
      Refuse("--tolerance: must be a number of 0 or more");
    const Trace a = ReadTrace(flags->a);
    return DiffTraces(a, ReadTrace(flags->b),
                      tolerance->count() > 0 ? std::optional(flags->tolerance) : std::nullopt);
  };
}

}  // namespace lockstep::cli
