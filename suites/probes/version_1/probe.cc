#include "suites/probes/version_1/probe.h"

#include "suites/probes/evidence.h"

namespace lockstep::version_1 {

std::optional<Probe> ProbeNamed(const std::string& name, const Config& model, int64_t context,
                                int64_t length) {
  for (const Probe& probe :
       {WindowProbe(model, std::max<int64_t>(900, length + 2)), RowsProbe(model, 2),
        RowsProbe(model, 2, true), RowsProbe(model, 1), EngramProbe(model), RoutingProbe(model),
        MixingProbe(model), RotationProbe(model, false), RotationProbe(model, true),
        AttentionProbe(model, false), PoolingProbe(model), AttentionProbe(model, true),
        PicksProbe(model), IndexRotationProbe(model), CandidatesProbe(model),
        LateLayersProbe(model), FarProbe(model, context), RotationProbe(model, false, context)}) {
    if (probe.name == name) return probe;
  }
  return std::nullopt;
}

lockstep::Probe Converted(const Probe& probe) {
  ReadoutGroup group{probe.name, probe.readouts};
  for (Readout& readout : group.readouts) {
    if (!probe.decided) continue;
    readout.decided = [decided = probe.decided, first = readout.first](
                          const Text& text, int64_t position, int64_t i) {
      return decided(text, position, first + i);
    };
  }
  group.explain = [explain = probe.explain](const Evidence& evidence) {
    const auto [observation, row] = evidence.FirstWrong();
    const Readout& readout = *observation->readout;
    WrongReadout wrong{evidence.text, readout, row->position, row->block_start, {}};
    for (int64_t i = 0; i < readout.count; ++i)
      wrong.excess.push_back(row->Excess(i) * readout.tolerance);
    return explain(wrong);
  };
  return {.suite = probe.suite,
          .name = probe.name,
          .groups = {group},
          .text = probe.text,
          .length = probe.length,
          .focus = probe.focus,
          .schedules = Schedules::kState,
          .zero_logit = kShown};
}

}  // namespace lockstep::version_1
