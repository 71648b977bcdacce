#include "suites/own/executor.h"

#include <future>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "engine/device_weights.h"
#include "harness/subject/shortage.h"

namespace lockstep {
namespace {

// Of the time until a deadline, so that some cases get to run.
constexpr double kComputeAheadShare = 0.6;
constexpr const char* kPrefillFailed = "the long prefill ended at an earlier failure";

}  // namespace

PlanExecutor::PlanExecutor(const Model& model, const CheckPlan& plan, const CheckOptions& options,
                           const Stopwatch& clock)
    : model_(model), plan_(plan), options_(options), clock_(clock) {
  for (const Case& c : plan.cases()) {
    if (c.shape.empty()) ++streams_[c.stream].cases_left;
  }
}

void PlanExecutor::ComputeAhead() {
  const std::map<TokenStream, int64_t> lengths = plan_.LengthsToComputeAhead();
  const auto go_on = [&] {
    return options_.HasTime(clock_.seconds() / kComputeAheadShare) && !HeldSignals::OneWaits();
  };
  std::vector<std::future<void>> jobs;
  jobs.reserve(lengths.size());
  for (const auto& job : lengths) {
    jobs.push_back(std::async(std::launch::async, [&, shared = &streams_[job.first]] {
      shared->reference.emplace(model_, job.first, StartOf(job.first)).Compute(job.second, go_on);
    }));
  }
  for (std::future<void>& job : jobs) {
    while (job.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      options_.progress(0, plan_.cases().size(), "the reference computes the expected results");
    }
    job.get();
  }
  HeldSignals::ThrowIfOneWaits();
}

void PlanExecutor::Execute(const SubjectMaker& make_subject, const Listener& listener,
                           bool once_per_suite) {
  const ScratchFolder scratch;
  // The first case of each child process loads them, and they stay for the others.
  const auto weights = DeviceWeights::Of(model_.checkpoint, options_.knobs);
  why_prefill_ended_.clear();
  const size_t planned = plan_.cases().size();
  size_t done = 0;
  std::set<std::string> failed;  // Suites. The parent keeps it too, for the next child.

  Supervision work;
  work.job = [&](size_t n, Heartbeat& heartbeat) -> std::optional<std::vector<uint8_t>> {
    if (n >= planned && !(plan_.IsEndless() && HasTime())) return std::nullopt;
    const Case c = plan_.CaseAt(n);
    const Workload& workload = plan_.workload();
    heartbeat.SetTimeout(HangTimeout(
        c.long_prefill
            ? workload.OfLongPrefill(c.stream.start, plan_.LongPrefillBlock()) + workload.OfCase(c)
            : workload.OfCase(c),
        options_.least_timeout));
    heartbeat.Beat("starting");
    const RunContext context{model_, make_subject, scratch.path(), [&](const std::string& doing) {
                               heartbeat.Beat(doing);
                               // A further random case is small, and is finished even so.
                               return n >= planned || HasTime();
                             }};
    const Stopwatch stopwatch;
    CaseResult result = LeftOut(c, "its suite has failed");
    try {
      if (!once_per_suite || !failed.contains(c.label.suite)) result = Run(context, c);
    } catch (const ResourceError& error) {
      result = Undecided(c, ShortageText(error));
    } catch (const std::exception& error) {
      // The harness or the subject may be to blame, as when the memory is full.
      result = Undecided(c, fmt::format("it could not be run: {}", error.what()));
    }
    if (result.status == Status::kFail) failed.insert(c.label.suite);
    result.seconds = stopwatch.seconds();
    if (c.shape.empty() && --streams_[c.stream].cases_left == 0) {
      streams_.erase(c.stream);
      if (long_prefill_ && c.stream.fed) long_prefill_->Forget(c.stream.start);
    }
    return Serialised(result);
  };
  work.done = [&](size_t n, const JobOutcome& outcome) {
    const Case c = plan_.CaseAt(n);
    done = n + 1;
    if (!outcome.death.empty() && c.stream.fed) why_prefill_ended_ = kPrefillFailed;
    const CaseResult result = ResultOf(c, outcome);
    if (result.status == Status::kFail) failed.insert(c.label.suite);
    return listener(plan_.IndexAt(n), c, result);
  };
  work.waiting = [&](const std::string& doing) {
    const std::string suite =
        done < planned ? plan_.cases()[plan_.IndexAt(done)].label.suite : "random";
    options_.progress(done, std::max(done, planned), suite + ": " + doing);
  };
  Supervise(work);
}

CaseResult PlanExecutor::Run(const RunContext& context, const Case& c) {
  if (!c.left_out.empty()) return LeftOut(c, c.left_out);
  if (!context.go_on("starting")) return Undecided(c, kDeadlinePassed);
  if (!c.shape.empty()) return RunOnOwnModel(context, c);
  if (c.long_prefill) {
    if (const std::optional<CaseResult> stopped = AdvanceLongPrefill(context, c)) return *stopped;
  }
  if (c.stream.fed && (!long_prefill_ || long_prefill_->StartAt(c.stream.start) == nullptr))
    return Undecided(
        c, why_prefill_ended_.empty() ? "the long prefill did not reach it" : why_prefill_ended_);
  return RunOnStream(context, c);
}

CaseResult PlanExecutor::RunOnOwnModel(const RunContext& context, const Case& c) const {
  const ScratchFolder folder(context.scratch);
  const Model model = SyntheticModel(c.shape, c.stream.seed, model_.revision, folder.path());
  ReferenceComparison reference(model, c.stream, PlantedStart(model.config(), c.stream));
  if (!reference.Compute(c, [&] { return context.go_on("the reference works"); }))
    return Undecided(c, kDeadlinePassed);
  return RunCase({model, context.make_subject, context.scratch, context.go_on}, c, reference);
}

std::optional<CaseResult> PlanExecutor::AdvanceLongPrefill(const RunContext& context,
                                                           const Case& c) {
  if (!why_prefill_ended_.empty()) return Undecided(c, why_prefill_ended_);
  if (!long_prefill_) {
    std::set<int64_t> starts;
    for (const Case& other : plan_.cases()) {
      if (other.long_prefill) starts.insert(other.stream.start);
    }
    long_prefill_.emplace(context, c.knobs, c.stream.seed, starts, plan_.LongPrefillBlock());
  }
  bool arrived = false;
  std::optional<CaseResult> trouble = TroubleOf(c, "in the long prefill", [&] {
    arrived = long_prefill_->AdvanceTo(c.End(), context.go_on);
  });
  if (trouble)
    why_prefill_ended_ = trouble->status == Status::kFail ? kPrefillFailed : trouble->detail;
  return trouble || arrived ? trouble : Undecided(c, kDeadlinePassed);
}

StartState PlanExecutor::StartOf(const TokenStream& stream) const {
  return stream.fed ? *long_prefill_->StartAt(stream.start) : PlantedStart(model_.config(), stream);
}

CaseResult PlanExecutor::RunOnStream(const RunContext& context, const Case& c) {
  if (c.cold_run) {
    context.go_on("in its cold prefill");
    std::optional<ColdRunComparison> cold;
    const std::optional<CaseResult> trouble = TroubleOf(c, "in its cold prefill", [&] {
      cold.emplace(model_, c, StartOf(c.stream), *context.make_subject(model_, options_.knobs));
    });
    return cold ? RunWith(context, c, *cold) : trouble.value();
  }
  std::optional<ReferenceComparison>& reference = streams_[c.stream].reference;
  if (!reference) reference.emplace(model_, c.stream, StartOf(c.stream));
  const auto go_on = [&] {
    return context.go_on("the reference is at position " +
                         WithCommas(c.stream.start + reference->known()));
  };
  return reference->Compute(c, go_on) ? RunWith(context, c, *reference)
                                      : Undecided(c, kDeadlinePassed);
}

CaseResult PlanExecutor::RunWith(const RunContext& context, const Case& c,
                                 ExactComparison& comparison) {
  return c.long_prefill ? long_prefill_->Verify(c, comparison) : RunCase(context, c, comparison);
}

}  // namespace lockstep
