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
    // False if it was interrupted, which is before the repro file is written.
    const auto diagnose = [&, &failure = c](double shrink_seconds) {
      try {
        diagnoser.Diagnose(failure, stem, shrink_seconds, result);
      } catch (const Interrupted&) {
        return false;
      } catch (const InputError& error) {
        result.detail += fmt::format(" (not diagnosed: {})", error.what());
      }
      return true;
    };
    if (!report.interrupted) report.interrupted = !diagnose(seconds);
    if (report.interrupted) diagnose(0);
    if (number > 1) others_seconds += stopwatch.seconds();
  }
}

// An undecided case, unless the logits are shown to depend on the tokens. It runs in a child
// process, as the engine may crash.
std::optional<CaseResult> CheckSensitivity(const Model& model, const CheckOptions& options,
                                           const Workload& workload) {
  constexpr std::string_view kDoing = "testing that the logits depend on the tokens";
  std::string reason;
  const auto job = [&](size_t /*job*/, Heartbeat& heartbeat) {
    heartbeat.SetTimeout(HangTimeout(12 * workload.OfFeed(0, 4), options.least_timeout));
    heartbeat.Beat("lockstep's engine");
    std::string why;
    const std::optional<CaseResult> trouble = TroubleOf(
        {}, "lockstep's engine", [&] { why = WhyLogitsProveNothing(model, options.knobs); });
    if (trouble) why = fmt::format("{}: {}", kDoing, trouble->detail);
    return std::vector<uint8_t>(why.begin(), why.end());
  };
  const auto done = [&](size_t /*job*/, const JobOutcome& outcome) {
    reason = outcome.death.empty() ? std::string(outcome.bytes.begin(), outcome.bytes.end())
                                   : fmt::format("{}: {}", kDoing, ResultOf({}, outcome).detail);
    return false;
  };
  Supervise({job, done, nullptr, 1});
  if (reason.empty()) return std::nullopt;
  CaseResult result;
  result.status = Status::kUndecided;
  result.detail = reason;
  result.label = {"coverage", "the logits depend on the tokens", "none", 0};
  return result;
}

}  // namespace

CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options, Diagnoser* diagnoser) {
  const CheckPlan plan(model, options);
  const auto chosen = [&](const char* suite) {
    return std::ranges::count(plan.suites(), suite) > 0;
  };
  // Reading a large checkpoint for the first time is not part of any case's time.
  if (std::ranges::any_of(std::array{"snapshot", "prefix", "batch", "rollback", "draft"}, chosen) ||
      std::ranges::any_of(options.contexts, &Context::long_fed)) {
    Fingerprint(*model.checkpoint, options.knobs.cache_dir);
    DraftFingerprint(*model.checkpoint, options.knobs.cache_dir);
  }

  CheckReport report;
  Stamp(report, model, options.knobs);
  report.notes = plan.notes();
  if (chosen("draft") && !model.config().why_no_draft.empty())
    report.notes.push_back("The model's own draft head is not checked: " +
                           model.config().why_no_draft);
  report.limits = plan.limits();
  report.seed = options.seed;
  report.minutes_allowed = options.minutes.value_or(0);
  for (const Case& c : plan.cases())
    report.cases.push_back(c.left_out.empty() ? Undecided(c, "") : LeftOut(c, c.left_out));

  const HeldSignals signals;
  const Stopwatch clock;
  std::map<size_t, Case> failed;
  std::optional<CaseResult> sensitivity;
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
    sensitivity = CheckSensitivity(model, options, plan.workload());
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

  if (sensitivity) report.cases.push_back(*sensitivity);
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
