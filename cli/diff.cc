#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"
#include "cli/command.h"
#include "golden/compare.h"
#include "golden/trace_file.h"
#include "harness/cases/sensitivity.h"
#include "harness/traces/dataset_names.h"
#include "harness/traces/stages.h"

namespace lockstep::cli {
namespace {

constexpr size_t kMostDatasetsShown = 12;

struct DiffFlags {
  ModelFlags model;
  std::string a, b;
  double tolerance = 0;
  bool strict = false;
};

// `passed` says what agreed, or is empty if nothing was compared.
Verdict Conclude(const std::string& passed, const std::vector<std::string>& missing,
                 const std::vector<std::string>& left_out) {
  std::vector<Status> statuses(missing.size(), Status::kUndecided);
  if (!passed.empty()) statuses.push_back(Status::kPass);
  const Verdict verdict = VerdictOf(statuses);
  fmt::print("{}: {}{}{}\n", UppercaseName(verdict),
             passed.empty() ? "nothing could be compared" : passed, ReasonsText("Missing", missing),
             ReasonsText("Left out", left_out));
  return verdict;
}

Verdict DiffTraces(const Trace& a, const Trace& b, std::optional<double> tolerance) {
  const auto start = [](const Trace& trace) {
    return trace.attributes.contains("start") ? trace.attributes.at("start") : "0";
  };
  if (start(a) != start(b))
    Refuse("{} starts at position {}, but {} at {}", a.source, Excerpt(start(a)), b.source,
           Excerpt(start(b)));
  const TraceDifference difference = CompareTraces(a, b, tolerance);
  if (difference.datasets.empty()) {
    std::vector<std::string> missing = MissingDatasets(a, b);
    std::ranges::copy(MissingDatasets(b, a), std::back_inserter(missing));
    if (difference.compared_values == 0)
      missing.emplace_back("the traces have no results in common");
    std::vector<std::string> left_out;
    if (!difference.unmatched.empty())
      left_out.push_back(fmt::format("{} without a counterpart or common positions, such as {}",
                                     WithNoun(std::ssize(difference.unmatched), "dataset"),
                                     Excerpt(difference.unmatched.front())));
    if (a.Find("logits") == nullptr && b.Find("logits") == nullptr)
      left_out.emplace_back("neither trace has a dataset 'logits'");
    return Conclude(difference.compared_values == 0
                        ? ""
                        : fmt::format("{} in {}, {}", WithNoun(difference.compared_values, "value"),
                                      WithNoun(difference.compared_datasets, "dataset"),
                                      tolerance ? fmt::format("with a difference of at most {:.3g}",
                                                              difference.largest)
                                                : "with the same bits"),
                    missing, left_out);
  }

  std::vector<std::vector<std::string>> rows = {
      {"dataset", "values", "differing", "largest difference"}};
  for (size_t i = 0; i < difference.datasets.size(); ++i) {
    const DatasetDifference& d = difference.datasets[i];
    if (i >= kMostDatasetsShown && d.name != "logits") continue;
    rows.push_back({Excerpt(d.name), WithCommas(d.values),
                    d.differing == 0 ? "its shape" : WithCommas(d.differing),
                    fmt::format("{:.3g}", d.largest)});
  }
  fmt::print("{}FAIL: differences in {} of the datasets. First: {}\n", Columns(rows),
             difference.datasets.size(), difference.datasets.front().first);
  return Verdict::kFail;
}

Verdict DiffStages(const Model& model, const Trace& trace, bool strict, const Knobs& knobs) {
  std::vector<StageScore> scores = CompareStages(model, trace);
  std::vector<std::string> missing = MissingDatasets(trace, model.config());
  if (std::string why = WhyLogitsProveNothing(model, knobs); !why.empty())
    missing.insert(missing.begin(), std::move(why));
  std::vector<std::string> left_out;
  if (const std::vector<std::string> unknown = UnknownDatasets(trace); !unknown.empty())
    left_out.push_back(fmt::format("{} with an unknown name, such as {}",
                                   WithNoun(std::ssize(unknown), "dataset"),
                                   Excerpt(unknown.front())));
  if (trace.Find("logits") == nullptr && missing.empty())
    left_out.emplace_back("the trace has no dataset 'logits'");
  std::vector<std::string_view> not_compared;
  std::erase_if(scores, [&](const StageScore& s) {
    if (s.rule == StageRule::kNotCompared) not_compared.push_back(Info(s.stage).name);
    return s.rule == StageRule::kNotCompared;
  });
  if (scores.empty()) {
    missing.emplace_back("the trace holds no stage together with its inputs");
    return Conclude("", missing, left_out);
  }
  std::vector<std::vector<std::string>> rows = {
      {"stage", "values", "equal", "worst row", "exact if", "verdict"}};
  std::string failures;
  for (const StageScore& s : scores) {
    const double equal =
        1 - static_cast<double>(s.unequal) / static_cast<double>(std::max<int64_t>(s.values, 1));
    rows.push_back({std::string(Info(s.stage).name), WithCommas(s.values),
                    fmt::format("{:.4f}%", 100 * equal), fmt::format("{:.1f}%", 100 * s.worst_row),
                    std::string(Name(s.rule)),
                    s.far_rows > 0 || (strict && !s.exact()) ? "FAIL"
                    : s.exact()                              ? "exact"
                                                             : "near"});
    if (rows.back().back() == "FAIL")
      failures += fmt::format("FAIL: {}\n", s.far_rows > 0 ? s.first_far : s.first);
  }
  fmt::print("{}{}", Columns(rows), failures);
  if (!failures.empty()) return Verdict::kFail;
  if (!not_compared.empty())
    missing.push_back(
        fmt::format("the trace lacks the inputs of {}", fmt::join(not_compared, ", ")));
  return Conclude(fmt::format("{} {}{}", scores.size(),
                              scores.size() == 1 ? "stage follows from its inputs"
                                                 : "stages follow from their inputs",
                              std::ranges::all_of(scores, &StageScore::exact)
                                  ? ""
                                  : ", but those marked near are rounded otherwise"),
                  missing, left_out);
}

}  // namespace

Action DiffCommand(CLI::App& app) {
  const auto flags = std::make_shared<DiffFlags>();
  app.add_option("A", flags->a, "A trace: an HDF5 file, or a folder of .npy files")->required();
  auto* const second = app.add_option("B", flags->b, "Another trace");
  auto* const tolerance =
      app.add_option("--tolerance", flags->tolerance,
                     "Let floats differ by this much; by default bits must agree");
  auto* const model =
      app.add_option("--model", flags->model.model,
                     "In place of B: compare each stage of A with the reference on this "
                     "model, from A's own inputs");
  flags->model.AddRevision(app);
  app.add_flag("--strict", flags->strict,
               "With --model: every stage must have the model's own roundings")
      ->needs(model);
  model->excludes(second)->excludes(tolerance);

  return [=](const Knobs& knobs) {
    if (model->count() > 0)
      return DiffStages(flags->model.Open(knobs), ReadTrace(flags->a), flags->strict, knobs);
    if (second->count() == 0) Refuse("diff needs a second trace, or --model");
    if (!(flags->tolerance >= 0 && std::isfinite(flags->tolerance)))
      Refuse("--tolerance: must be a number of 0 or more");
    const Trace a = ReadTrace(flags->a);
    return DiffTraces(a, ReadTrace(flags->b),
                      tolerance->count() > 0 ? std::optional(flags->tolerance) : std::nullopt);
  };
}

}  // namespace lockstep::cli
