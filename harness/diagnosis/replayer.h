// Runs single cases against the reference, each in a child process.
#ifndef LOCKSTEP_HARNESS_DIAGNOSIS_REPLAYER_H_
#define LOCKSTEP_HARNESS_DIAGNOSIS_REPLAYER_H_

#include <list>
#include <map>
#include <optional>

#include "harness/cases/exact_comparison.h"
#include "harness/cases/runner.h"

namespace lockstep {

class Replayer {
 public:
  // `model` is for the cases that bring none of their own.
  Replayer(Model model, SubjectMaker make_subject, double least_timeout)
      : model_(std::move(model)),
        make_subject_(std::move(make_subject)),
        least_timeout_(least_timeout) {}

  const Model& ModelOf(const Case& c);

  // It is skipped if it would take longer than `seconds`.
  CaseResult Run(const Case& c, bool locate, double seconds);

 private:
  // Null if there is no time.
  ExactComparison* ComparisonFor(const Case& c, const std::function<bool()>& in_time);

  Model model_;
  SubjectMaker make_subject_;
  double least_timeout_;
  ScratchFolder scratch_;
  std::map<std::pair<std::string, uint64_t>, Model> own_models_;
  // The last two, as shrinking goes back and forth between a token stream and the next to try.
  struct Computed {
    TokenStream stream;
    std::string shape;
    ReferenceComparison comparison;
  };
  std::list<Computed> comparisons_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_DIAGNOSIS_REPLAYER_H_
