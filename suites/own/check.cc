#include "suites/own/check.h"

#include "harness/cases/sensitivity.h"
#include "harness/subject/provenance.h"
#include "model/fingerprint.h"
#include "suites/coverage.h"
#include "suites/own/executor.h"

namespace lockstep {
namespace {

// For the first failure of each suite, and for all the others together.
constexpr double kShrinkSeconds = 5;
constexpr double kOtherFailuresSeconds = 10;
// A run without end has no use for thousands of failures.
constexpr size_t kMostEndlessFailures = 20;

// Once the check is interrupted, it only writes the repro files.
void DiagnoseAll(const std::map<size_t, Case>& failed, const CheckOptions& options,
                 Diagnoser& diagnoser, CheckReport& report) {
  std::map<std::string, int64_t> counts;
  double others_seconds = 0;
  for (const auto& [index, c] : failed) {
    options.progress(report.cases.size(), report.cases.size(), "shrinking " + c.label.name);
    CaseResult& result = report.cases[index];
    const int64_t number = ++counts[c.label.suite];
    const std::string stem = fmt::format("{}-{}", c.label.suite, number);
    const Stopwatch stopwatch;
    const double seconds =
        number == 1 ? kShrinkSeconds : std::min(kOtherFailuresSeconds - others_seconds, 1.0);
    try {
      diagnoser.Diagnose(c, stem, report.interrupted ? 0 : seconds, result);
    } catch (const Interrupted&) {
      report.interrupted = true;
    } catch (const InputError& error) {
      result.detail += fmt::format(" (not diagnosed: {})", error.what());
    }
    if (number > 1) others_seconds += stopwatch.seconds();
  }
}

// In a child process, as the engine may crash. The cases will then say how.
std::optional<CaseResult> DoubtAboutWeights(const Model& model, const CheckOptions& options,
                                            const Workload& workload) {
  CaseResult doubt;
  const auto job = [&](size_t /*job*/, Heartbeat& heartbeat) {
    heartbeat.SetTimeout(HangTimeout(12 * workload.OfFeed(0, 4), options.least_timeout));
    std::string why;
    TroubleOf({}, "", [&] { why = WhyLogitsProveNothing(model, options.knobs); });
    return std::vector<uint8_t>(why.begin(), why.end());
  };
  const auto done = [&](size_t /*job*/, const JobOutcome& outcome) {
    doubt.detail.assign(outcome.bytes.begin(), outcome.bytes.end());
    return false;
  };
  Supervise({job, done, nullptr, 1});
  doubt.label = {"coverage", "the logits depend on the tokens", "none", 0};
  return doubt.detail.empty() ? std::nullopt : std::optional(doubt);
}

}  // namespace

CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options, Diagnoser* diagnoser) {
  const CheckPlan plan(model, options);
  const auto chosen = [&](const char* suite) {
    return std::ranges::count(plan.suites(), suite) > 0;
  };
  // Reading a large checkpoint for the first time is no part of any case's time.
  if (chosen("snapshot") || chosen("prefix") ||
      std::ranges::any_of(options.contexts, &Context::long_fed)) {
    Fingerprint(*model.checkpoint, options.knobs.cache_dir);
  }

  CheckReport report;
  Stamp(report, model, options.knobs);
  report.notes = plan.notes();
  report.limits = plan.limits();
  report.seed = options.seed;
  report.minutes_allowed = options.minutes.value_or(0);
  for (const Case& c : plan.cases())
    report.cases.push_back(c.left_out.empty() ? Undecided(c, "") : LeftOut(c, c.left_out));

  const HeldSignals signals;
  const Stopwatch clock;
  std::map<size_t, Case> failed;
  std::optional<CaseResult> doubt;
  const auto listener = [&](size_t index, const Case& c, const CaseResult& result) {
    report.cases.resize(std::max(report.cases.size(), index + 1));
    report.cases[index] = result;
    if (result.status != Status::kFail) return true;
    failed[index] = c;
    options.say(FailureLine(result));
    return !options.fail_fast &&
           (index < plan.cases().size() || failed.size() < kMostEndlessFailures);
  };
  try {
    const double seconds =
        plan.Seconds(MeasureSpeeds(model, make_subject, options.knobs, options.least_timeout));
    options.say(fmt::format("Checking {}. That takes {}{}.", plan.Text(), DurationText(seconds),
                            plan.IsEndless() ? ", and more random cases follow until the deadline"
                            : options.HasTime(seconds) ? ""
                                                       : ", which is past the deadline"));
    doubt = DoubtAboutWeights(model, options, plan.workload());
    PlanExecutor executor(model, plan, options, clock);
    executor.ComputeAhead();
    executor.Execute(make_subject, listener);
  } catch (const Interrupted&) {
    report.interrupted = true;
  }
  for (CaseResult& c : report.cases) {
    if (c.status == Status::kUndecided && c.detail.empty())
      c.detail = report.interrupted ? kInterrupted : kFailedFast;
  }
  if (diagnoser != nullptr) DiagnoseAll(failed, options, *diagnoser, report);
  while (signals.Came()) report.interrupted = true;

  if (doubt) report.cases.push_back(*doubt);
  DemandWhatWasNamed(
      options,
      {[](const CaseResult& c, const std::string& suite) { return c.label.suite == suite; },
       [](const CaseResult& c, const Context& context) {
         return c.label.context == context.tokens &&
                (context.may_be_planted || c.planted == context.planted);
       }},
      report.cases);
  for (const std::string& suite : plan.suites()) {
    if (std::ranges::none_of(report.cases,
                             [&](const CaseResult& c) { return c.label.suite == suite; }))
      report.limits.push_back(suite + " has no case in these contexts");
  }
  report.seconds = clock.seconds();
  return report;
}

}  // namespace lockstep
