#include "suites/own/executor.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

// Of the time allowed: the most for learning ahead, and for a line that counts as cheap.
constexpr double kComputeAheadShare = 0.6;
constexpr double kCheapLineShare = 0.01;
constexpr int64_t kLongestStretch = 65536;
constexpr double kStretchSeconds = 30;

}  // namespace

PlanExecutor::PlanExecutor(const Model& model, const CheckPlan& schedule,
                           const CheckOptions& options)
    : model_(model), schedule_(schedule), options_(options), pace_(schedule.pace()) {
  for (const Case& c : schedule.cases()) {
    if (c.shape.empty()) ++streams_[c.stream].cases_left;
  }
}

void PlanExecutor::ComputeAhead() {
  std::map<TokenStream, int64_t> lengths;
  for (const Case& c : schedule_.cases()) {
    if (c.stream.fed || !c.shape.empty() || c.steps.empty()) continue;
    const double seconds =
        pace_.reference.Seconds(pace_.work.OfReference(c.stream.start, c.Length()));
    if (schedule_.IsShared(c) || seconds < kCheapLineShare * schedule_.allowed_seconds()) {
      lengths[c.stream] = std::max(lengths[c.stream], c.Length());
    }
  }
  const double until = schedule_.seconds() + kComputeAheadShare * schedule_.SecondsLeft();
  std::vector<std::future<void>> jobs;
  jobs.reserve(lengths.size());
  for (const auto& job : lengths) {
    jobs.push_back(std::async(std::launch::async, [&, shared = &streams_[job.first]] {
      shared->comparison.emplace(model_, job.first, StartOf(job.first)).Compute(job.second, [&] {
        return schedule_.seconds() < until;
      });
    }));
  }
  for (std::future<void>& job : jobs) {
    while (job.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      options_.progress(0, schedule_.cases().size(), "the reference works out the answers");
    }
    job.get();
  }
}

void PlanExecutor::Execute(const SubjectMaker& make_subject, const Listener& listener,
                           bool once_per_suite) {
  const ScratchFolder scratch;
  pass_is_lost_ = false;

  size_t turn = 0;
  std::set<std::string> failed;  // Suites. The parent keeps it too, for the next child.
  Supervision work;
  work.job = [&](size_t i, Heartbeat& heartbeat) -> std::optional<std::vector<uint8_t>> {
    if (i >= schedule_.cases().size() && !schedule_.HasTimeForMore()) return std::nullopt;
    const Case c = schedule_.CaseAt(i);
    const double work =
        c.long_prefill ? pace_.work.OfPass(c.stream.start, kLongestStretch) : pace_.work.OfCase(c);
    heartbeat.SetTimeout(HangTimeout(work, options_.least_timeout));
    heartbeat.Beat("starting");
    const RunContext context{model_, make_subject, scratch.path(),
                             [&heartbeat, this](const std::string& doing) {
                               heartbeat.Beat(doing);
                               return schedule_.SecondsLeft() > 0;
                             }};
    const Stopwatch stopwatch;
    CaseResult result = Skipped(c, "its suite has failed");
    try {
      if (!once_per_suite || !failed.contains(c.label.suite)) result = RunOrSkip(context, c);
    } catch (const std::exception& error) {
      // The harness or the subject may be to blame, as when the disk or the memory is full.
      result = Skipped(c, fmt::format("it could not be run: {}", error.what()));
      result.essential = true;
    }
    if (result.status == Status::kFail) failed.insert(c.label.suite);
    result.seconds = stopwatch.seconds();
    if (c.shape.empty() && --streams_[c.stream].cases_left == 0) {
      streams_.erase(c.stream);
      if (long_prefill_ && c.stream.fed) long_prefill_->Forget(c.stream.start);
    }
    return Serialised(result);
  };
  work.done = [&](size_t i, const JobOutcome& outcome) {
    const Case c = schedule_.CaseAt(i);
    turn = i + 1;
    if (!outcome.death.empty() && c.stream.fed) pass_is_lost_ = true;
    const CaseResult result = ResultOf(c, outcome);
    if (result.status == Status::kFail) failed.insert(c.label.suite);
    return listener(schedule_.IndexAt(i), c, result);
  };
  work.waiting = [&](const std::string& doing) {
    const std::vector<Case>& cases = schedule_.cases();
    const std::string suite =
        turn < cases.size() ? cases[schedule_.IndexAt(turn)].label.suite : "random";
    options_.progress(turn, std::max(turn, cases.size()), suite + ": " + doing);
  };
  Supervise(work);
}

CaseResult PlanExecutor::RunOrSkip(const RunContext& context, const Case& c) {
  if (c.steps.empty()) return Skipped(c, "it does not fit into the model's context");
  if (!c.shape.empty()) return RunOnOwnModel(context, c);
  if (c.long_prefill) {
    if (const std::optional<CaseResult> stopped = AdvanceThePass(context, c)) return *stopped;
  }
  if (c.stream.fed && (!long_prefill_ || long_prefill_->StartAt(c.stream.start) == nullptr)) {
    return Skipped(c, pass_is_lost_ ? "the one pass ended at an earlier failure" : kOutOfTime);
  }
  return RunOnStream(context, c);
}

CaseResult PlanExecutor::RunOnOwnModel(const RunContext& context, const Case& c) const {
  if (!context.go_on("writing its model")) return Skipped(c, kOutOfTime);
  const ScratchFolder folder(context.scratch);
  const Model model = SyntheticModel(c.shape, c.stream.seed, model_.revision, folder.path());
  ReferenceComparison comparison(model, c.stream, PlantedStart(model.config(), c.stream));
  if (!comparison.Compute(c.Length(), [&] { return context.go_on("the reference works"); }))
    return Skipped(c, kOutOfTime);
  return RunCase({model, context.make_subject, context.scratch, context.go_on}, c, comparison);
}

std::optional<CaseResult> PlanExecutor::AdvanceThePass(const RunContext& context, const Case& c) {
  if (pass_is_lost_) return Skipped(c, "the one pass ended at an earlier failure");
  if (!long_prefill_) {
    std::set<int64_t> starts;
    for (const auto& [stream, shared] : streams_) {
      if (stream.fed) starts.insert(stream.start);
    }
    int64_t stretch = kLongestStretch;
    while (stretch > 512 &&
           pace_.subject.Seconds(pace_.work.OfPass(*starts.rbegin(), stretch)) > kStretchSeconds)
      stretch /= 2;
    long_prefill_.emplace(context, c.knobs, c.stream.seed, starts, stretch);
  }
  try {
    return long_prefill_->AdvanceTo(c.End()) ? std::nullopt : std::optional(Skipped(c, kOutOfTime));
  } catch (const InputError& error) {
    pass_is_lost_ = true;
    return Failed(c, fmt::format("in the one pass: it refused: {}", error.what()));
  }
}

StartState PlanExecutor::StartOf(const TokenStream& stream) const {
  return stream.fed ? *long_prefill_->StartAt(stream.start) : PlantedStart(model_.config(), stream);
}

CaseResult PlanExecutor::RunOnStream(const RunContext& context, const Case& c) {
  std::optional<ReferenceComparison>& comparison = streams_[c.stream].comparison;
  const int64_t length = c.Length();
  const int64_t known = comparison ? std::min(comparison->known(), length) : 0;
  const double work = pace_.work.OfReference(c.stream.start + known, length - known);
  const double learning = pace_.reference.Seconds(work);
  const double running = c.long_prefill ? 0 : pace_.subject.Seconds(pace_.work.OfCase(c));
  double& spent = learning_seconds_[c.stream.fed ? 1 : 0];
  const double share = c.stream.fed ? kSharedLinesShare : kOtherLinesShare;
  if ((known == length || (c.long_prefill && c.needs_reference) ||
       spent + learning < share * schedule_.allowed_seconds()) &&
      learning + running < schedule_.SecondsLeft()) {
    if (!comparison) comparison.emplace(model_, c.stream, StartOf(c.stream));
    const Stopwatch stopwatch;
    const auto go_on = [&] {
      return context.go_on("the reference is at position " +
                           WithCommas(c.stream.start + comparison->known()));
    };
    if (!comparison->Compute(length, go_on)) return Skipped(c, kOutOfTime);
    pace_.reference.Learn(work, stopwatch.seconds());
    spent += stopwatch.seconds();
    return RunWith(context, c, *comparison);
  }

  const double cold_run = pace_.subject.Seconds(pace_.work.OfFeed(c.stream.start, length));
  if (c.needs_reference || length == 0 || cold_run + running > schedule_.SecondsLeft())
    return Skipped(c, kOutOfTime);
  context.go_on("in its cold run");
  std::optional<ColdRunComparison> cold;
  try {
    cold.emplace(model_, c.stream, StartOf(c.stream), length,
                 *context.make_subject(model_, options_.knobs));
  } catch (const InputError& error) {
    return Failed(c, fmt::format("in its cold run: {}", error.what()));
  }
  return RunWith(context, c, *cold);
}

CaseResult PlanExecutor::RunWith(const RunContext& context, const Case& c,
                                 ExactComparison& comparison) {
  if (c.long_prefill) return long_prefill_->Verify(c, comparison);
  const Stopwatch stopwatch;
  CaseResult result = RunCase(context, c, comparison);
  if (result.status == Status::kPass)
    pace_.subject.Learn(pace_.work.OfCase(c), stopwatch.seconds());
  return result;
}

}  // namespace lockstep
