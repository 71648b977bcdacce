// The probes of version 1, each with a checkpoint of its own. No check runs them: they replay the
// repro files that name them, so their weights and texts must stay as they are.
#ifndef LOCKSTEP_SUITES_PROBES_VERSION_1_PROBE_H_
#define LOCKSTEP_SUITES_PROBES_VERSION_1_PROBE_H_

#include <functional>
#include <string>
#include <vector>

#include "suites/probes/probe.h"
#include "suites/probes/version_1/design.h"

namespace lockstep::version_1 {

// A readout that is wrong at one position.
struct WrongReadout {
  const std::vector<int32_t>& text;
  const Readout& readout;
  int64_t position;
  int64_t block_start;
  std::vector<double> excess;  // By logit of the readout: got less expected, in units of its rule.
};

struct Probe {
  std::string suite;  // The mechanism. Several probes may share one.
  std::string name;
  Design design;
  int64_t length = 0;  // Of its texts.
  int64_t focus = 0;   // Most happens in the tokens after this position.
  std::vector<Readout> readouts{};
  // Texts of two seeds leave different states at the focus, in every piece that the probe shows.
  TextMaker text = nullptr;
  // Whether a logit is decided by a wide margin there. If not given, all are.
  std::function<bool(const std::vector<int32_t>& text, int64_t position, int64_t logit)> decided =
      nullptr;
  // What the sighting means, if that can be told.
  std::function<std::string(const WrongReadout&)> explain = nullptr;
};

// The probe of that name for a check with this context, whose text holds `length` tokens if it can.
std::optional<Probe> ProbeNamed(const std::string& name, const Config& model, int64_t context,
                                int64_t length);
// As ProbeComparison() takes it.
lockstep::Probe Converted(const Probe& probe);

// Each takes its widths from `model`.
Probe WindowProbe(const Config& model, int64_t length);
// A `twin` differs from it in one tensor.
Probe RowsProbe(const Config& model, int64_t ratio, bool twin = false);
// One layer, mostly blank, that goes kFarOverrun tokens past `focus`.
inline constexpr int64_t kFarOverrun = 600;
Probe FarProbe(const Config& model, int64_t focus);
Probe RotationProbe(const Config& model, bool compressed, int64_t focus = 500);
Probe LateLayersProbe(const Config& model);
Probe PicksProbe(const Config& model);
Probe CandidatesProbe(const Config& model);
Probe IndexRotationProbe(const Config& model);
Probe EngramProbe(const Config& model);
Probe RoutingProbe(const Config& model);
Probe AttentionProbe(const Config& model, bool compressed);
Probe PoolingProbe(const Config& model);
Probe MixingProbe(const Config& model);

}  // namespace lockstep::version_1

#endif  // LOCKSTEP_SUITES_PROBES_VERSION_1_PROBE_H_
