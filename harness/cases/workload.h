// Estimates how much work a case is, and how long that takes.
#ifndef LOCKSTEP_HARNESS_CASES_WORKLOAD_H_
#define LOCKSTEP_HARNESS_CASES_WORKLOAD_H_

#include "harness/cases/case.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Work is counted in multiply-adds, weighted by how slow their kind is.
class Workload {
 public:
  explicit Workload(const Checkpoint& checkpoint);

  double OfReference(int64_t start, int64_t count) const;
  double OfFeed(int64_t start, int64_t count) const;
  // Of a long feed without logits, which leaves out the late layers.
  double OfLongPrefill(int64_t start, int64_t count) const;
  double OfCase(const Case& c) const;

 private:
  double OfIndexer(int64_t position, int64_t layers) const;

  const Config& config_;
  double token_work_ = 0;
  double spared_work_ = 0;  // The part of that which the reference gains on large weights.
};

// How long a subject may stay silent over this much work before it counts as hung: hundreds of
// times what a laptop needs.
inline double HangTimeout(double work, double least_seconds) { return least_seconds + work / 1e8; }

// Work per second.
struct Speeds {
  double reference;
  double engine;
};

// Those of a laptop with two cores, on which the reference computes two streams at once. Checks
// plan with them, and never with measured ones, so that every machine runs the same cases.
inline constexpr Speeds kNominalSpeeds = {2.5e9, 5e10};

// Times a few tokens of the reference and, in a child process, of a subject. It serves only to
// tell the user how long to wait.
Speeds MeasureSpeeds(const Model& model, const SubjectMaker& make_subject, const Knobs& knobs,
                     double least_timeout);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_WORKLOAD_H_
