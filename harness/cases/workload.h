// Guesses how long things will take, so that a check can fit itself to the time it has.
#ifndef LOCKSTEP_HARNESS_CASES_WORKLOAD_H_
#define LOCKSTEP_HARNESS_CASES_WORKLOAD_H_

#include "harness/cases/case.h"
#include "harness/subject/subject.h"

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

// Work is counted in multiply-adds, weighted by how slow their kind is.
class Workload {
 public:
  explicit Workload(const Checkpoint& checkpoint);

  double OfReference(int64_t start, int64_t count) const;
  double OfFeed(int64_t start, int64_t count) const;
  // Of a long feed without logits, which leaves out the late layers.
  double OfPass(int64_t start, int64_t count) const;
  double OfCase(const Case& c) const;

 private:
  double OfIndexer(int64_t position, int64_t layers) const;

  const Config& config_;
  double token_work_ = 0;
};

// How long a subject may stay silent over this much work before it counts as hung: hundreds of
// times what a laptop needs.
inline double HangTimeout(double work, double least_seconds) { return least_seconds + work / 1e8; }

// The guesses decide only which cases run and what they are held to, and the report says both.
struct Pace {
  // Times a few tokens of the reference and, in a child process, of a subject.
  Pace(const Model& model, const SubjectMaker& make_subject, const Knobs& knobs,
       double least_timeout);

  Workload work;
  Rate reference;
  Rate subject;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_WORKLOAD_H_
