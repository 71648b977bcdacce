// Guesses how long things will take, so that a check can fit itself to the time it has.
#ifndef LOCKSTEP_SUITES_PACE_H_
#define LOCKSTEP_SUITES_PACE_H_

#include "suites/case.h"
#include "suites/subject.h"

namespace lockstep {

// Seconds for a unit of work, learnt from all that has been timed.
class Rate {
 public:
  void Learn(double work, double seconds) {
    work_ += work;
    seconds_ += seconds;
  }
  double Seconds(double work) const { return work * seconds_ / work_; }

 private:
  double work_ = 0;
  double seconds_ = 0;
};

// Work is counted in multiply-adds, weighted by how slow their kind is. The guesses decide only
// which cases run and what they are held to, and the report says both.
class Pace {
 public:
  // Times a few tokens of the reference and of a subject.
  Pace(const Model& model, Subject& timed);

  double ReferenceWork(int64_t start, int64_t count) const;
  double FeedWork(int64_t start, int64_t count) const;
  double CaseWork(const Case& c) const;

  Rate reference;
  Rate subject;

 private:
  double IndexWork(int64_t position) const;

  const Config& config_;
  double token_work_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PACE_H_
