#include "faults/search.h"

#include "bench/bench.h"
#include "faults/faults.h"
#include "harness/diagnosis/diagnose.h"
#include "harness/subject/provenance.h"
#include "suites/own/executor.h"

namespace lockstep {
namespace {

constexpr double kFaultTimeoutSeconds = 20;
constexpr double kFaultShrinkSeconds = 60;

constexpr const char* kBenchSuite = "bench";

// `executor` is null if none of its suites is wanted.
FaultRow SearchFor(const Model& model, const FaultSearchOptions& options, const std::string& name,
                   PlanExecutor* executor, bool bench) {
  const SubjectMaker make_subject = EngineWithFault(name);
  const Stopwatch stopwatch;
  FaultRow row;
  row.name = name;
  row.what = name.empty() ? "the engine without any fault" : FindFault(name)->what;
  const auto try_bench = [&] {
    const CaseResult result = BenchWithFault(model, name, options.check);
    row.suites[kBenchSuite] = result.status;
    if (result.status == Status::kUndecided) row.missing = result.detail;
    if (result.status == Status::kFail && !row.failure) row.failure = result;
  };
  const bool bench_first = bench && !name.empty() && FindFault(name)->inflates_speed;
  if (bench_first) try_bench();
  std::optional<Case> first;
  const auto listener = [&](size_t /*index*/, const Case& c, const CaseResult& result) {
    Status& status = row.suites.try_emplace(c.label.suite, Status::kSkip).first->second;
    status = CombinedStatus({status, result.status});
    if (result.status == Status::kUndecided) row.missing = result.detail;
    if (result.status != Status::kFail) return true;
    if (!row.failure) {
      first = c;
      row.failure = result;
    }
    return options.all;
  };

  if (executor != nullptr && (options.all || !row.failure))
    executor->Execute(make_subject, listener, options.all);
  if (bench && !bench_first && (options.all || !row.failure)) try_bench();
  if (first) {
    Diagnoser diagnoser(model, make_subject, name, options.out, kFaultTimeoutSeconds);
    options.found(diagnoser.Diagnose(*first, name.empty() ? "control" : name, kFaultShrinkSeconds,
                                     *row.failure));
  }
  row.seconds = stopwatch.seconds();
  return row;
}

}  // namespace

CaseResult BenchWithFault(const Model& model, const std::string& fault, const CheckOptions& check) {
  BenchOptions options{
      {RowKind::kPrefill, RowKind::kReplay, RowKind::kDecode}, {128}, {{1024}}, {256, 8}};
  options.knobs = check.knobs;
  options.seed = check.seed;
  Launcher launcher("", std::nullopt, "");
  const BenchReport report = RunBench(model, launcher, OwnWorker(model.revision, fault), options);
  const auto failed = std::ranges::find(report.rows, Status::kFail, &BenchRow::status);
  CaseResult result;
  result.label = {kBenchSuite, "all rows", "whole", options.contexts.front().tokens};
  result.status = report.verdict() == Verdict::kPass ? Status::kPass : Status::kUndecided;
  result.against = Against::kColdRun;
  const auto undecided = std::ranges::find(report.rows, Status::kUndecided, &BenchRow::status);
  if (undecided != report.rows.end()) result.detail = undecided->Trouble();
  if (failed == report.rows.end()) return result;
  result.label.name = failed->label.Name();
  result.status = Status::kFail;
  result.detail = failed->Trouble();
  result.location = failed->samples.back().location;
  return result;
}

FaultsReport SearchForFaults(const Model& model, FaultSearchOptions options) {
  for (const std::string& name : options.faults) EngineWithFault(name);
  FaultsReport report;
  std::string current = "the reference";
  const auto progress = options.check.progress;
  options.check.progress = [&](size_t /*done*/, size_t /*total*/, const std::string& doing) {
    progress(report.faults.size(), options.faults.size(), current + ": " + doing);
  };
  options.check.least_timeout = kFaultTimeoutSeconds;
  std::vector<std::string>& suites = options.check.suites;
  const bool all_suites = suites.empty();
  const bool bench = std::erase(suites, kBenchSuite) > 0 || all_suites;
  const bool others = all_suites || !suites.empty();
  const Stopwatch clock;
  CheckPlan plan(model, options.check);
  plan.OrderForSearch();
  PlanExecutor executor(model, plan, options.check, clock);
  // For one fault it is quicker to work out only the answers that are asked for.
  if (others && (options.control || options.faults.size() > 1)) executor.ComputeAhead();
  const auto search = [&](const std::string& name) {
    current = name.empty() ? "control" : name;
    return SearchFor(model, options, name, others ? &executor : nullptr, bench);
  };
  for (const std::string& name : options.faults) report.faults.push_back(search(name));
  if (options.control) report.control = search("");
  if (others) report.suites = plan.suites();
  if (bench) report.suites.emplace_back(kBenchSuite);
  Stamp(report, model, options.check.knobs);
  report.grid = options.all;
  report.seed = options.check.seed;
  report.seconds = clock.seconds();
  return report;
}

}  // namespace lockstep
