#include "suites/examiner.h"

#include <algorithm>
#include <future>

#include "model/error.h"
#include "model/units.h"

namespace lockstep {
namespace {

// Of the time allowed: the most for learning ahead, and for a line that counts as cheap.
constexpr double kLearnAheadShare = 0.6;
constexpr double kCheapLineShare = 0.01;
constexpr int64_t kLongestStretch = 65536;
constexpr double kStretchSeconds = 30;

}  // namespace

Examiner::Examiner(const Model& model, const Schedule& schedule, const CheckOptions& options)
    : model_(model), schedule_(schedule), options_(options), pace_(schedule.pace()) {
  for (const Case& c : schedule.cases()) {
    if (c.shape.empty()) ++lines_[c.line].cases_left;
  }
}

void Examiner::LearnAhead() {
  std::map<Line, int64_t> lengths;
  for (const Case& c : schedule_.cases()) {
    if (c.line.fed || !c.shape.empty() || c.steps.empty()) continue;
    const double seconds =
        pace_.reference.Seconds(pace_.work.OfReference(c.line.start, c.Length()));
    if (schedule_.IsShared(c) || seconds < kCheapLineShare * schedule_.allowed_seconds()) {
      lengths[c.line] = std::max(lengths[c.line], c.Length());
    }
  }
  const double until = schedule_.seconds() + kLearnAheadShare * schedule_.SecondsLeft();
  std::vector<std::future<void>> jobs;
  jobs.reserve(lengths.size());
  for (const auto& job : lengths) {
    jobs.push_back(std::async(std::launch::async, [&, shared = &lines_[job.first]] {
      shared->judge.emplace(model_, job.first, OriginOf(job.first)).Learn(job.second, [&] {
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

void Examiner::Examine(const SubjectMaker& make_subject, const Listener& listener,
                       bool once_per_suite) {
  const ScratchFolder scratch;
  pass_is_lost_ = false;

  size_t turn = 0;
  std::set<std::string> failed;  // Suites. The parent keeps it too, for the next child.
  Supervision work;
  work.job = [&](size_t i, Pulse& pulse) -> std::optional<std::vector<uint8_t>> {
    if (i >= schedule_.cases().size() && !schedule_.HasTimeForMore()) return std::nullopt;
    const Case c = schedule_.CaseAt(i);
    const double work =
        c.one_pass ? pace_.work.OfPass(c.line.start, kLongestStretch) : pace_.work.OfCase(c);
    pulse.SetPatience(Patience(work, options_.least_patience));
    pulse.Beat("starting");
    const Rig rig{model_, make_subject, scratch.path(), [&pulse, this](const std::string& doing) {
                    pulse.Beat(doing);
                    return schedule_.SecondsLeft() > 0;
                  }};
    const Stopwatch stopwatch;
    CaseResult result = Skipped(c, "its suite has failed");
    try {
      if (!once_per_suite || !failed.contains(c.label.suite)) result = RunOrSkip(rig, c);
    } catch (const std::exception& error) {
      // The harness or the subject may be to blame, as when the disk or the memory is full.
      result = Skipped(c, fmt::format("it could not be run: {}", error.what()));
      result.essential = true;
    }
    if (result.status == Status::kFail) failed.insert(c.label.suite);
    result.seconds = stopwatch.seconds();
    if (c.shape.empty() && --lines_[c.line].cases_left == 0) {
      lines_.erase(c.line);
      if (long_feed_ && c.line.fed) long_feed_->Forget(c.line.start);
    }
    return Serialised(result);
  };
  work.done = [&](size_t i, const JobOutcome& outcome) {
    const Case c = schedule_.CaseAt(i);
    turn = i + 1;
    if (!outcome.death.empty() && c.line.fed) pass_is_lost_ = true;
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

CaseResult Examiner::RunOrSkip(const Rig& rig, const Case& c) {
  if (c.steps.empty()) return Skipped(c, "it does not fit into the model's context");
  if (!c.shape.empty()) return RunOnOwnModel(rig, c);
  if (c.one_pass) {
    if (const std::optional<CaseResult> stopped = AdvanceThePass(rig, c)) return *stopped;
  }
  if (c.line.fed && (!long_feed_ || long_feed_->OriginAt(c.line.start) == nullptr)) {
    return Skipped(c, pass_is_lost_ ? "the one pass ended at an earlier failure" : kOutOfTime);
  }
  return RunOnLine(rig, c);
}

CaseResult Examiner::RunOnOwnModel(const Rig& rig, const Case& c) const {
  if (!rig.go_on("writing its model")) return Skipped(c, kOutOfTime);
  const ScratchFolder folder(rig.scratch);
  const Model model = SyntheticModel(c.shape, c.line.seed, model_.revision, folder.path());
  ReferenceJudge judge(model, c.line, PlantedOrigin(model.config(), c.line));
  if (!judge.Learn(c.Length(), [&] { return rig.go_on("the reference works"); }))
    return Skipped(c, kOutOfTime);
  return RunCase({model, rig.make_subject, rig.scratch, rig.go_on}, c, judge);
}

std::optional<CaseResult> Examiner::AdvanceThePass(const Rig& rig, const Case& c) {
  if (pass_is_lost_) return Skipped(c, "the one pass ended at an earlier failure");
  if (!long_feed_) {
    std::set<int64_t> starts;
    for (const auto& [line, shared] : lines_) {
      if (line.fed) starts.insert(line.start);
    }
    int64_t stretch = kLongestStretch;
    while (stretch > 512 &&
           pace_.subject.Seconds(pace_.work.OfPass(*starts.rbegin(), stretch)) > kStretchSeconds)
      stretch /= 2;
    long_feed_.emplace(rig, c.knobs, c.line.seed, starts, stretch);
  }
  try {
    return long_feed_->AdvanceTo(c.End()) ? std::nullopt : std::optional(Skipped(c, kOutOfTime));
  } catch (const InputError& error) {
    pass_is_lost_ = true;
    return Failed(c, fmt::format("in the one pass: it refused: {}", error.what()));
  }
}

Origin Examiner::OriginOf(const Line& line) const {
  return line.fed ? *long_feed_->OriginAt(line.start) : PlantedOrigin(model_.config(), line);
}

CaseResult Examiner::RunOnLine(const Rig& rig, const Case& c) {
  std::optional<ReferenceJudge>& judge = lines_[c.line].judge;
  const int64_t length = c.Length();
  const int64_t known = judge ? std::min(judge->known(), length) : 0;
  const double work = pace_.work.OfReference(c.line.start + known, length - known);
  const double learning = pace_.reference.Seconds(work);
  const double running = c.one_pass ? 0 : pace_.subject.Seconds(pace_.work.OfCase(c));
  double& spent = learning_seconds_[c.line.fed ? 1 : 0];
  const double share = c.line.fed ? kSharedLinesShare : kOtherLinesShare;
  if ((known == length || (c.one_pass && c.needs_reference) ||
       spent + learning < share * schedule_.allowed_seconds()) &&
      learning + running < schedule_.SecondsLeft()) {
    if (!judge) judge.emplace(model_, c.line, OriginOf(c.line));
    const Stopwatch stopwatch;
    const auto go_on = [&] {
      return rig.go_on("the reference is at position " + WithCommas(c.line.start + judge->known()));
    };
    if (!judge->Learn(length, go_on)) return Skipped(c, kOutOfTime);
    pace_.reference.Learn(work, stopwatch.seconds());
    spent += stopwatch.seconds();
    return RunWith(rig, c, *judge);
  }

  const double cold_run = pace_.subject.Seconds(pace_.work.OfFeed(c.line.start, length));
  if (c.needs_reference || length == 0 || cold_run + running > schedule_.SecondsLeft())
    return Skipped(c, kOutOfTime);
  rig.go_on("in its cold run");
  std::optional<ColdRunJudge> cold;
  try {
    cold.emplace(model_.config(), c.line, OriginOf(c.line), length,
                 *rig.make_subject(model_, options_.knobs));
  } catch (const InputError& error) {
    return Failed(c, fmt::format("in its cold run: {}", error.what()));
  }
  return RunWith(rig, c, *cold);
}

CaseResult Examiner::RunWith(const Rig& rig, const Case& c, const Judge& judge) {
  if (c.one_pass) return long_feed_->Verify(c, judge);
  const Stopwatch stopwatch;
  CaseResult result = RunCase(rig, c, judge);
  if (result.status == Status::kPass)
    pace_.subject.Learn(pace_.work.OfCase(c), stopwatch.seconds());
  return result;
}

}  // namespace lockstep
