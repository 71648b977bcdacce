#include "suites/probes/evidence.h"
#include "suites/probes/stream_probes.h"

namespace lockstep {

std::vector<Probe> HeadProbes(ProbeBuilder& builder, const TokenValues& quiet) {
  builder.StartFamily();
  const Range shown = builder.SharedOutputs(32);
  const Range bulk = builder.SharedOutputs(128);
  Random random(0, "head");
  // Half of the stream's energy is spread over its whole width.
  const float bulk_size =
      std::sqrt(static_cast<float>(builder.config().hidden) / static_cast<float>(2 * bulk.count)) /
      kStreamUnit;
  const auto probe = [&](std::string name, std::string subject, float scale) {
    const Range tokens = builder.Tokens(4, [](int64_t) { return TokenValues(); });
    for (int64_t token = 0; token < tokens.count; ++token) {
      // One token has logits as large as any later probe.
      TokenValues values = quiet;
      for (int64_t i = 0; i < shown.count; ++i)
        values.emplace_back(shown[i], Uniform(random, -4, 4) * (token == 0 ? 12.F : 1.F));
      for (int64_t i = 0; i < bulk.count; ++i) values.emplace_back(bulk[i], -bulk_size);
      builder.SetToken(tokens[token], values, scale, std::sqrt(0.5F));
    }
    Readout readout = builder.ReadoutOf("the embedding's own values", shown, 0.04);
    readout.gain_tolerance = kGainTolerance;
    readout.gain_rows = 1;
    return FormulaProbe("stream", std::move(name), kHead, 0, tokens,
                        {{std::move(subject), {readout}}});
  };
  return {probe("the final norm and the head",
                "logits that come straight from the embedding, through the final norm and the "
                "head, are",
                1),
          probe("a stream beyond float16",
                "where the stream has values beyond the range of float16, the logits are", 0x1p17F),
          probe("a stream that underflows",
                "where the stream is about 1e-6, so that float16 underflows and the epsilon of a "
                "norm matters, the logits are",
                0x1p-20F)};
}

Probe WritingProbe(Range tokens, const ReadoutGroup& attention, const ReadoutGroup& experts,
                   const ReadoutGroup& engram) {
  ReadoutGroup group{.subject = "what attention and the experts write into the stream is",
                     .readouts = attention.readouts,
                     .fails_together = true};
  group.readouts.insert(group.readouts.end(), experts.readouts.begin(), experts.readouts.end());
  group.explain = [](const Evidence& evidence) -> std::string {
    const std::optional<double> gain = CommonGain(evidence.Wrong());
    const std::optional<double> engram_gain = CommonGain(evidence.Controls());
    if (!gain || !engram_gain || *gain < 0.01) return "";
    if (std::abs(*engram_gain / *gain - 1) < kGainTolerance)
      return "the embedding is " + GainText(1 / *gain) + ", beside all that the layers add";
    if (std::abs(*engram_gain - 1) > kGainTolerance) return "";
    return "the hyper-connections' writing weights (post), or the outputs of both sublayers, are " +
           GainText(*gain) + LayersText(evidence);
  };
  return FormulaProbe("mixing", "what the sublayers write", kWriting, kHead, tokens,
                      {WithControls(group, engram.readouts)});
}

}  // namespace lockstep
