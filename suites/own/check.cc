#include "suites/own/check.h"

#include <algorithm>
#include <set>

#include "harness/subject/provenance.h"
#include "model/fingerprint.h"
#include "suites/own/executor.h"

namespace lockstep {
namespace {

// For the first failure of each suite, and for all the others together.
constexpr double kShrinkSeconds = 5;
constexpr double kOtherFailuresSeconds = 10;

void DiagnoseAll(const std::map<size_t, Case>& failed, const CheckOptions& options,
                 Diagnoser& diagnoser, std::vector<CaseResult>& results) {
  std::map<std::string, int64_t> counts;
  double others_seconds = 0;
  for (const auto& [index, c] : failed) {
    options.progress(results.size(), results.size(), "shrinking " + c.label.name);
    const int64_t number = ++counts[c.label.suite];
    const Stopwatch stopwatch;
    const double seconds =
        number == 1 ? kShrinkSeconds : std::min(kOtherFailuresSeconds - others_seconds, 1.0);
    try {
      diagnoser.Diagnose(c, fmt::format("{}-{}", c.label.suite, number), seconds, results[index]);
    } catch (const InputError& error) {
      results[index].detail += fmt::format(" (not diagnosed: {})", error.what());
    }
    if (number > 1) others_seconds += stopwatch.seconds();
  }
}

}  // namespace

CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options, Diagnoser* diagnoser) {
  const Knobs& knobs = options.knobs;
  const auto chosen = [&](const char* suite) {
    return options.suites.empty() || std::ranges::count(options.suites, suite) > 0;
  };
  // Reading a large checkpoint for the first time is no part of any case's time.
  if (chosen("snapshot") || chosen("prefix") ||
      std::ranges::any_of(options.contexts, &Context::long_fed)) {
    Fingerprint(*model.checkpoint, knobs.cache_dir);
  }

  CheckReport report;
  Stamp(report, model, knobs);

  const CheckPlan schedule(model, make_subject, options);
  PlanExecutor executor(model, schedule, options);
  executor.ComputeAhead();
  std::map<size_t, Case> failed;
  executor.Execute(make_subject, [&](size_t index, const Case& c, const CaseResult& result) {
    report.cases.resize(std::max(report.cases.size(), index + 1));
    report.cases[index] = result;
    if (result.status == Status::kFail) failed[index] = c;
    // A run without end has no use for thousands of failures.
    return index < schedule.cases().size() || failed.size() < 20;
  });
  if (diagnoser != nullptr) DiagnoseAll(failed, options, *diagnoser, report.cases);
  schedule.Describe(report);
  return report;
}

}  // namespace lockstep
