// Bugs that engines really had. Each wraps a part of the real engine from outside.
#ifndef LOCKSTEP_FAULTS_FAULTS_H_
#define LOCKSTEP_FAULTS_FAULTS_H_

#include <functional>
#include <string_view>
#include <vector>

#include "engine/seams.h"
#include "harness/subject/subject.h"
#include "harness/subject/work_counts.h"

namespace lockstep {

struct Fault {
  std::string_view name;
  std::string_view what;
  // Is called once for each engine.
  std::function<Seams(const Config&, const Knobs&)> seams;
  std::function<std::unique_ptr<Subject>(std::unique_ptr<Subject>)> subject = std::identity();
  bool inflates_speed = false;  // It is the benchmark's to catch.
};

std::vector<Fault> PlanFaults();
std::vector<Fault> BackendFaults();
std::vector<Fault> StoreFaults();
std::vector<Fault> GraphFaults();
std::vector<Fault> ShardFaults();
std::vector<Fault> BatchFaults();
std::vector<Fault> RollbackFaults();
std::vector<Fault> BenchFaults();

// By name.
const std::vector<Fault>& AllFaults();
// Null if there is none of this name.
const Fault* FindFault(std::string_view name);

// The engine with that fault or, for an empty name, as it is. Throws an InputError for other names.
// Its work is added to `work`, unless that is null.
SubjectMaker EngineWithFault(std::string_view name,
                             const std::shared_ptr<WorkCounts>& work = nullptr);

}  // namespace lockstep

#endif  // LOCKSTEP_FAULTS_FAULTS_H_
