// What follows a failure: shrink it, locate it, and write it down.
#ifndef LOCKSTEP_HARNESS_DIAGNOSIS_DIAGNOSE_H_
#define LOCKSTEP_HARNESS_DIAGNOSIS_DIAGNOSE_H_

#include <string>

#include "harness/diagnosis/replayer.h"

namespace lockstep {

class Diagnoser {
 public:
  // Repro files go into `folder`, unless it is empty. They name `fault`, which `make_subject`
  // plants.
  Diagnoser(const Model& model, const SubjectMaker& make_subject, std::string fault, Path folder,
            double least_timeout)
      : replayer_(model, make_subject, least_timeout),
        model_(model),
        fault_(std::move(fault)),
        folder_(std::move(folder)) {}

  // Shrinks for about `seconds`, adds what it finds to `failure`, and returns the smallest case.
  // Without time, that is the case as it was.
  Case Diagnose(const Case& c, const std::string& file_stem, double seconds, CaseResult& failure);

 private:
  Replayer replayer_;
  Model model_;
  std::string fault_;
  Path folder_;
};

// Its steps, and the knobs that are not at their defaults, in a line.
std::string CaseText(const Case& c);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_DIAGNOSIS_DIAGNOSE_H_
