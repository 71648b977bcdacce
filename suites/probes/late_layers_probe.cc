#include "base/units.h"
#include "suites/probes/marks.h"
#include "suites/probes/stream_probes.h"

namespace lockstep {

Probe LateLayersProbe(ProbeBuilder& builder) {
  const Config& c = builder.config();
  const int64_t distance = c.window - 1;
  const int64_t first_layer = c.kv_sources.back();
  const Range carriers = builder.Inputs(1);
  const Range symbol = builder.Inputs(2);
  const int64_t query = builder.QueryChannel({{carriers.first, 1}});
  ReadoutGroup group{"the token that late layers pass on from the far end of their windows is"};
  Range from = symbol;
  for (int64_t n = first_layer; n < c.layer_count(); ++n) {
    // The row's entries are then 2 for the symbol, and 1 for each pair.
    const Range to = builder.Outputs(symbol.count);
    for (int64_t i = 0; i < symbol.count; ++i) {
      builder.WindowRow(n, builder.HeadChannel(i, symbol.count), from[i], 2);
      builder.Show(n, 0, builder.HeadChannel(i, symbol.count), to[i], 0.5F);
    }
    for (int64_t i = 0; i < kShownPairs; ++i)
      builder.WindowRow(n, builder.PairChannel(ShownPair(c, i), c.head_dim), carriers.first);
    PointBack(builder, n, 0, query, distance, 1);
    Readout readout = builder.ReadoutOf("the token that was passed on", to, 0.5, n);
    readout.where = [start = distance * (n - first_layer + 1)](const Text& /*text*/, int64_t p) {
      return p >= start;
    };
    group.readouts.push_back(readout);
    from = to;
  }
  group.explain = [=](const Evidence& evidence) -> std::string {
    const int64_t layer = evidence.Wrong().front()->readout->layer;
    if (layer == first_layer) return "";
    return fmt::format(
        "the late layers ({} and above) lack window rows from more than about {} tokens back, as "
        "when they run on too short a tail of a prompt",
        first_layer, WithCommas(distance * (layer - first_layer)));
  };
  const Range tokens = builder.Tokens(4, [&](int64_t i) {
    return TokenValues{
        {carriers.first, 1}, {symbol[0], i % 2 == 0 ? 1 : -1}, {symbol[1], i / 2 == 0 ? 1 : -1}};
  });
  const int64_t focus = distance * (c.layer_count() - first_layer) + 20;
  return {.suite = "layers",
          .name = "a chain through the late layers",
          .mechanism = kWindow,
          .needs = kHead | kWriting | kAttention | kRope | kMixing,
          .groups = {group},
          .text = ShuffledText(tokens, focus + 8),
          .length = focus + 8,
          .focus = focus,
          .schedules = Schedules::kPrefills};
}

}  // namespace lockstep
