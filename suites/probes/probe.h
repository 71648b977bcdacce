// A probe is a checkpoint whose logits display one mechanism, with nothing between that would
// magnify the noise of honest rounding. Every choice that it makes is either clear by a wide
// margin, or among rows that look alike.
#ifndef LOCKSTEP_SUITES_PROBES_PROBE_H_
#define LOCKSTEP_SUITES_PROBES_PROBE_H_

#include <functional>
#include <string>
#include <vector>

#include "harness/cases/comparison.h"
#include "suites/probes/design.h"

namespace lockstep {

// Some logits of a probe, and how far they may be from lockstep's own.
struct Readout {
  enum class Rule {
    kEach,  // Each logit, against the largest of them at this and the next positions.
    kRms,   // Their root mean square, likewise.
  };

  std::string shows;
  int64_t first;
  int64_t count;
  Rule rule;
  double tolerance;
};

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

// With lockstep's engine on the probe's checkpoint `model`, within the probe's tolerances.
std::unique_ptr<Comparison> ProbeComparison(Probe probe, const Model& model, const Knobs& knobs);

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

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_PROBE_H_
