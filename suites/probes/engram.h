// Engram layers whose table rows and gates show in outputs of their own.
#ifndef LOCKSTEP_SUITES_PROBES_ENGRAM_H_
#define LOCKSTEP_SUITES_PROBES_ENGRAM_H_

#include "suites/probes/builder.h"

namespace lockstep {

// Gives an engram layer a table with seeded values in two channels, and 1 in a third. Each column
// shows `outputs.count / columns` of those values, times twice the gate.
void WireEngramValues(ProbeBuilder& builder, int64_t layer, Range outputs);
// Makes the argument of a copy's gate the sum of two stream columns, each times its weight.
void WireEngramGate(ProbeBuilder& builder, int64_t layer, int64_t copy,
                    const std::array<std::pair<int64_t, float>, 2>& columns);
// The readouts are by layer, and then by column in `item`.
ReadoutGroup EngramColumns(const ProbeBuilder& builder, const std::vector<Range>& outputs);

// The gates are half open, unless a token says otherwise.
class EngramWiring {
 public:
  explicit EngramWiring(ProbeBuilder& builder);

  // Empty without engram layers.
  const ReadoutGroup& columns() const { return columns_; }
  TokenValues Shut() const;
  Probe Gates() const;

 private:
  ProbeBuilder& builder_;
  Range arguments_, shut_;
  std::vector<Range> outputs_;
  ReadoutGroup columns_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_ENGRAM_H_
