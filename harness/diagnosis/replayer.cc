#include "harness/diagnosis/replayer.h"

#include <algorithm>

#include "base/error.h"
#include "base/supervisor.h"
#include "harness/cases/long_prefill.h"
#include "harness/cases/workload.h"

namespace lockstep {
namespace {

constexpr int64_t kReplayStretch = 16384;

// The state at the stream's start has to be fed again.
CaseResult RunAfterFeeding(const RunContext& context, const Case& c, bool locate) {
  LongPrefill pass(context, c.knobs, c.stream.seed, {c.stream.start}, kReplayStretch);
  bool arrived = false;
  if (const auto trouble = TroubleOf(c, "in the long prefill", [&] {
        arrived = pass.AdvanceTo(c.stream.start, context.go_on);
      }))
    return *trouble;
  if (!arrived) return Undecided(c, kDeadlinePassed);
  ReferenceComparison comparison(context.model, c.stream, *pass.StartAt(c.stream.start));
  if (!comparison.Compute(c, [&] { return context.go_on("the reference works"); }))
    return Undecided(c, kDeadlinePassed);
  return RunCase(context, c, comparison, locate);
}

}  // namespace

const Model& Replayer::ModelOf(const Case& c) {
  if (c.shape.empty()) return model_;
  const std::pair key(c.shape, c.stream.seed);
  if (!own_models_.contains(key)) {
    own_models_[key] = SyntheticModel(c.shape, c.stream.seed, model_.revision,
                                      scratch_.path() / std::to_string(own_models_.size()));
  }
  return own_models_[key];
}

ExactComparison* Replayer::ComparisonFor(const Case& c, const std::function<bool()>& in_time) {
  const auto known = std::ranges::find_if(
      comparisons_, [&](const Computed& l) { return l.stream == c.stream && l.shape == c.shape; });
  if (known != comparisons_.end()) {
    comparisons_.splice(comparisons_.begin(), comparisons_, known);
  } else {
    if (comparisons_.size() > 1) comparisons_.pop_back();
    const Model& model = ModelOf(c);
    comparisons_.push_front(
        {c.stream, c.shape, {model, c.stream, PlantedStart(model.config(), c.stream)}});
  }
  ReferenceComparison& comparison = comparisons_.front().comparison;
  return comparison.Compute(c, in_time) ? &comparison : nullptr;
}

CaseResult Replayer::Run(const Case& c, bool locate, double seconds) {
  const Stopwatch stopwatch;
  const auto in_time = [&] { return stopwatch.seconds() < seconds && !HeldSignals::OneWaits(); };
  const Model& model = ModelOf(c);
  ExactComparison* const comparison = c.stream.fed ? nullptr : ComparisonFor(c, in_time);
  HeldSignals::ThrowIfOneWaits();
  if (comparison == nullptr && !c.stream.fed) return Undecided(c, kDeadlinePassed);

  const Workload workload(*model.checkpoint);
  constexpr double kReferenceSlowness = 30;
  const double work =
      workload.OfCase(c) +
      (c.stream.fed ? workload.OfLongPrefill(c.stream.start, kReplayStretch) : 0) +
      (locate ? kReferenceSlowness * workload.OfReference(c.stream.start, c.Length()) : 0);
  CaseResult result;
  Supervision once;
  once.most_jobs = 1;
  once.job = [&](size_t /*job*/, Heartbeat& heartbeat) {
    heartbeat.SetTimeout(HangTimeout(work, least_timeout_));
    heartbeat.Beat("starting");
    const RunContext context{model, make_subject_, scratch_.path(), [&](const std::string& doing) {
                               heartbeat.Beat(doing);
                               return in_time();
                             }};
    return Serialised(comparison == nullptr ? RunAfterFeeding(context, c, locate)
                                            : RunCase(context, c, *comparison, locate));
  };
  once.done = [&](size_t /*job*/, const JobOutcome& outcome) {
    result = ResultOf(c, outcome);
    return false;
  };
  Supervise(once);
  // A pass that is watched is not captured, so a fault of graphs shows only without that.
  const bool may_hide =
      locate && result.status == Status::kPass && c.knobs.uses_graphs() && c.Feeds() > 1;
  return may_hide ? Run(c, false, seconds - stopwatch.seconds()) : result;
}

}  // namespace lockstep
