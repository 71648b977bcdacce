// What lockstep's engine gives for the readouts of a probe, and the errors that are allowed.
#ifndef LOCKSTEP_SUITES_PROBES_EXPECTED_LOGITS_H_
#define LOCKSTEP_SUITES_PROBES_EXPECTED_LOGITS_H_

#include <span>
#include <vector>

#include "harness/subject/subject.h"
#include "suites/probes/probe.h"

namespace lockstep {

class ExpectedLogits {
 public:
  struct Row {
    int64_t position;
    std::span<const float> values;
    double allowed;
  };

  // Feeds the first `length` tokens of `text` to `engine`.
  ExpectedLogits(const Probe& probe, const Text& text, int64_t length, Subject& engine,
                 int64_t vocab);

  // Of the positions from `begin` to before `end` at which the readout applies.
  std::vector<Row> Rows(const Readout& readout, int64_t begin, int64_t end) const;

 private:
  struct Table {
    std::vector<int32_t> positions;
    std::vector<float> values;
    std::vector<float> allowed;
  };

  static void SetAllowedErrors(const Readout& readout, Table& table);

  std::map<const Readout*, Table> tables_;
};

// The largest magnitude, or the root mean square.
double SizeOf(Readout::Rule rule, std::span<const float> values);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_EXPECTED_LOGITS_H_
