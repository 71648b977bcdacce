// Runs the ordinary suites against each planted fault.
#ifndef LOCKSTEP_FAULTS_SEARCH_H_
#define LOCKSTEP_FAULTS_SEARCH_H_

#include <functional>
#include <string>
#include <vector>

#include "reports/faults_report.h"
#include "suites/check_options.h"

namespace lockstep {

struct FaultSearchOptions {
  std::vector<std::string> faults;
  bool all = false;     // Try every suite, and not only until the first catch.
  bool control = true;  // Also run all of the suites on the engine without any fault.
  Path out;             // For repro files, unless empty.
  CheckOptions check;
  // Is given the smallest case that each fault fails.
  std::function<void(const Case&)> found = [](const Case&) {};
};

// A short benchmark of this program's worker with that fault, as one case.
CaseResult BenchWithFault(const Model& model, const std::string& fault, const CheckOptions& check);

// The suites are those of the default check, and `bench`. They know nothing of the fault.
FaultsReport SearchForFaults(const Model& model, FaultSearchOptions options);

}  // namespace lockstep

#endif  // LOCKSTEP_FAULTS_SEARCH_H_
