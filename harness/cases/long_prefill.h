// The subject's prefill of a whole long context. Cases at far positions start from its snapshots.
#ifndef LOCKSTEP_HARNESS_CASES_LONG_PREFILL_H_
#define LOCKSTEP_HARNESS_CASES_LONG_PREFILL_H_

#include <map>
#include <set>

#include "base/memory_gauge.h"
#include "harness/cases/exact_comparison.h"
#include "harness/cases/runner.h"

namespace lockstep {

class LongPrefill {
 public:
  // It keeps the state at each of `starts`, and feeds at most `stretch` tokens at a time.
  LongPrefill(const RunContext& context, const Knobs& knobs, uint64_t seed,
              std::set<int64_t> starts, int64_t stretch);

  int64_t position() const { return subject_->position(); }

  // Feeds without logits, but for those of the last token. False if time ran out first.
  bool AdvanceTo(int64_t end, const GoOn& go_on);

  // Null if the pass has not come there.
  const StartState* StartAt(int64_t start) const;
  void Forget(int64_t start);

  // The pass stands at the end of `c`'s stream, along which `comparison` has gone from the pass's
  // own state. Compares the two, and checks that no compressed row or key has changed since the
  // last call.
  CaseResult Verify(const Case& c, const ExactComparison& comparison);

 private:
  std::optional<Location> ChangedRows(const State& state);

  const Model& model_;
  uint64_t seed_;
  std::set<int64_t> starts_;
  int64_t stretch_;
  ScratchFolder scratch_;
  std::map<int64_t, StartState> states_;
  std::vector<float> logits_;
  std::map<size_t, std::pair<size_t, Digest>> rows_seen_;  // By piece: their bytes and digest.
  CaseResult meters_;                                      // Since the last verdict.
  int64_t resident_bytes_ = 0;
  std::unique_ptr<Subject> subject_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_LONG_PREFILL_H_
