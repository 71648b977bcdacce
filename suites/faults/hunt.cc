#include "suites/faults/hunt.h"

#include "suites/diagnosis/diagnose.h"
#include "suites/examiner.h"
#include "suites/faults/faults.h"

namespace lockstep {
namespace {

constexpr double kFaultPatienceSeconds = 20;
constexpr double kFaultShrinkSeconds = 60;

FaultRow Hunt(const Model& model, const HuntOptions& options, const std::string& name,
              Examiner& examiner) {
  const SubjectMaker make_subject = EngineWithFault(name);
  const Stopwatch stopwatch;
  FaultRow row;
  row.name = name;
  row.what = name.empty() ? "the sound engine" : FindFault(name)->what;
  std::optional<Case> first;
  const auto listener = [&](size_t /*index*/, const Case& c, const CaseResult& result) {
    Status& status = row.suites.try_emplace(c.label.suite, Status::kSkip).first->second;
    if (status != Status::kFail && result.status != Status::kSkip) status = result.status;
    if (result.status != Status::kFail) return true;
    if (!first) {
      first = c;
      row.failure = result;
    }
    return options.all;
  };

  examiner.Examine(make_subject, listener, options.all);
  if (first) {
    Diagnoser diagnoser(model, make_subject, name, options.out, kFaultPatienceSeconds);
    options.found(diagnoser.Diagnose(*first, name.empty() ? "control" : name, kFaultShrinkSeconds,
                                     *row.failure));
  }
  row.seconds = stopwatch.seconds();
  return row;
}

}  // namespace

FaultsReport HuntFaults(const Model& model, HuntOptions options) {
  for (const std::string& name : options.faults) EngineWithFault(name);
  FaultsReport report;
  std::string hunted = "the reference";
  const auto progress = options.check.progress;
  options.check.progress = [&](size_t /*done*/, size_t /*total*/, const std::string& doing) {
    progress(report.faults.size(), options.faults.size(), hunted + ": " + doing);
  };
  options.check.least_patience = kFaultPatienceSeconds;
  Schedule schedule(model, EngineWithFault(""), options.check);
  schedule.PrepareForHunt();
  Examiner examiner(model, schedule, options.check);
  // For one fault it is quicker to work out only the answers that are asked for.
  if (options.control || options.faults.size() > 1) examiner.LearnAhead();
  for (const std::string& name : options.faults) {
    hunted = name;
    report.faults.push_back(Hunt(model, options, name, examiner));
  }
  hunted = "control";
  if (options.control) report.control = Hunt(model, options, "", examiner);
  report.suites = schedule.suites();
  report.seconds = schedule.seconds();
  return report;
}

}  // namespace lockstep
