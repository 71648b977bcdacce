// The main job: runs suites against a subject within a time limit.
#ifndef LOCKSTEP_SUITES_CHECK_H_
#define LOCKSTEP_SUITES_CHECK_H_

#include <functional>
#include <string>
#include <vector>

#include "reports/check_report.h"
#include "suites/scope.h"
#include "suites/subject.h"

namespace lockstep {

struct CheckOptions {
  std::vector<std::string> suites;  // None means all.
  std::vector<int64_t> blocks = {1, 128, 256, 512};
  std::vector<Context>
      contexts;  // None means 4k fed, 32k and 1m planted, as far as the model goes.
  double minutes = 5;
  uint64_t seed = 0;
  Knobs knobs;
  // Is told, often, how many of how many cases are done and what is going on.
  std::function<void(size_t, size_t, const std::string&)> progress;
};

// "32k" is planted and "4k" is fed: the border is 8k. "32k:fed" and "4k:planted" say otherwise.
Context ParseContext(std::string_view text);

// Throws an InputError for options that the model cannot meet.
CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_CHECK_H_
