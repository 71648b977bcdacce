// What one expert computes: its scale, its activation, its clamps and its weights' number formats.
#include <algorithm>

#include "base/units.h"
#include "suites/probes/evidence.h"
#include "suites/probes/experts.h"

namespace lockstep {
namespace {

constexpr uint32_t kExpertNeeds = kHead | kWriting;
constexpr double kExpertTolerance = 0.14;
constexpr float kBeyondClamp = 16;

// The routed experts are the controls.
std::string ExplainSharedExpert(const Evidence& evidence) {
  const std::optional<double> gain = CommonGain(evidence.Wrong());
  const std::optional<double> routed = CommonGain(evidence.Controls());
  if (!gain && !routed)
    return "every expert's output is wrong, and by no single factor, as with another activation "
           "than SiLU(w1 x) times (w3 x)" +
           LayersText(evidence);
  if (!gain || !routed) return "";
  if (std::abs(*gain - *routed) < kGainTolerance * std::abs(*gain) + 1e-3)
    return "every expert's output is " + GainText(*gain) + LayersText(evidence);
  const double times = std::round(*gain);
  if (times < 2 || std::abs(*gain / times - 1) > kGainTolerance) return "";
  return fmt::format(
      "the shared expert is added {0} times{1}, as when each of {0} ranks adds it before the sum "
      "over ranks",
      times, LayersText(evidence));
}

// Of a group whose first half is the shared expert's, and whose second the routed ones'.
std::string WhichExperts(const Evidence& evidence) {
  const auto any_wrong = [](std::span<const Observation> half) {
    return std::ranges::any_of(half, &Observation::wrong);
  };
  const bool shared = any_wrong(evidence.all.first(evidence.all.size() / 2));
  const bool routed = any_wrong(evidence.all.last(evidence.all.size() / 2));
  return shared && routed ? "every expert"
         : shared         ? "the shared expert, but not the routed ones"
                          : "the routed experts, but not the shared one";
}

ReadoutGroup AllExperts(const ExpertWiring& experts, const std::string& subject, double tolerance,
                        double gain_tolerance) {
  ReadoutGroup group = experts.Shared(subject, tolerance, gain_tolerance);
  for (const Readout& readout : experts.Routed("", tolerance, gain_tolerance).readouts)
    group.readouts.push_back(readout);
  return group;
}

std::string ExplainEqualWeights(const Evidence& evidence) {
  const auto with_bias = [](const Readout&, const ObservedRow& row, int64_t role) {
    double outputs = 0;
    double weights = 0;
    const auto weight = [&](int64_t r) {
      return row.expected[r] == 0 ? 0 : kClearScore + kRouterBias[r];
    };
    for (int64_t r = 0; r < kProbeExperts; ++r) {
      outputs += row.expected[r];
      weights += weight(r);
    }
    return outputs * weight(role) / weights;
  };
  if (const std::optional<double> gain = CommonGain(evidence.Wrong()))
    return std::abs(*gain / (kProbeExpertsChosen * kClearScore) - 1) < kGainTolerance
               ? "routing weights are not divided by their sum (norm_topk_prob)" +
                     LayersText(evidence)
               : "";
  return OnlyExplanation({{std::string(kBiasInWeights), with_bias}}, evidence);
}

Range ExpertTokens(ProbeBuilder& builder, const ExpertWiring& experts, int64_t count, Bounds gate,
                   Bounds up) {
  Random random(0, fmt::format("experts {} {}", gate.least, up.least));
  return builder.Tokens(count, [&](int64_t) {
    return experts.Values(random, ExpertWiring::ClearChoice(random), gate, up);
  });
}

Probe ClampProbe(ProbeBuilder& builder, const ExpertWiring& experts, const std::string& what,
                 Bounds gate, Bounds up) {
  ReadoutGroup group = AllExperts(experts, fmt::format("the experts' outputs with {} are", what),
                                  kExpertTolerance, kGainTolerance);
  for (Readout& readout : group.readouts) readout.gain_rows = 24;
  group.explain = [what](const Evidence& evidence) -> std::string {
    const std::optional<double> gain = CommonGain(evidence.Wrong());
    if (!gain || *gain < 0.1) return "";
    const double limit = *gain * evidence.config.swiglu_limit;
    if (limit > 0.97 * kBeyondClamp && limit < 1.03 * kBeyondClamp)
      return fmt::format("the SwiGLU clamp (swiglu_limit) of {} is missing in {}{}", what,
                         WhichExperts(evidence), LayersText(evidence));
    return fmt::format("the SwiGLU clamp (swiglu_limit) of {} is at {:.1f} in place of {} in {}{}",
                       what, limit, evidence.config.swiglu_limit, WhichExperts(evidence),
                       LayersText(evidence));
  };
  return FormulaProbe("routing", "the clamp of " + what, kExperts, kExpertNeeds,
                      ExpertTokens(builder, experts, 32, gate, up), {group});
}

Probe ActivationProbe(ProbeBuilder& builder, const ExpertWiring& experts) {
  return FormulaProbe(
      "routing", "the activation below zero", kExperts, kExpertNeeds,
      ExpertTokens(builder, experts, 32, {-5, -1}, {1, 2}),
      {AllExperts(experts, "the experts' activation (SiLU) of negative gate values is",
                  kExpertTolerance, 0)});
}

// SiLU is nearly zero there, and a clamp at -10 would make it 250 times as large.
Probe NoLowerClampProbe(ProbeBuilder& builder, const ExpertWiring& experts) {
  ReadoutGroup group =
      AllExperts(experts, "the experts' activation of gate values far below zero is", 0.5, 0);
  for (Readout& readout : group.readouts) readout.least_allowed = 2e-4;
  group.explain = [](const Evidence& evidence) -> std::string {
    const double gain = evidence.Wrong().front()->Gain();
    if (gain < 200 || gain > 300) return "";
    return "the gate value of SwiGLU is clamped from below too, in " + WhichExperts(evidence);
  };
  return FormulaProbe("routing", "gate values far below zero", kExperts, kExpertNeeds,
                      ExpertTokens(builder, experts, 8, {-kBeyondClamp, -kBeyondClamp}, {8, 8}),
                      {group});
}

// The token chooses the exponent, and the output the sign and the fraction. One more token shows
// the 4-bit codes, and two small scales.
Probe WeightFormatProbe(ProbeBuilder& builder, const ExpertWiring& experts) {
  constexpr int64_t kExponents = 16;
  constexpr float kFp8Scale = 0x1p-13F;
  constexpr std::array<float, 2> kSmallScales = {0x1p-8F, 0x1p-14F};
  const Range inputs = builder.Inputs(kExponents + 1);
  builder.StartFamily();
  Random random(0, "formats");
  const Range tokens = builder.Tokens(inputs.count, [&](int64_t i) {
    TokenValues values = experts.Values(random, ExpertWiring::ClearChoice(random), {0, 0}, {0, 0});
    values.emplace_back(inputs[i], 8);
    return values;
  });
  const auto is_fp4 = [=](const Text& text, int64_t p) { return text[p] == tokens[kExponents]; };
  ReadoutGroup fp8{"8-bit weights (e4m3) are decoded as values that are"};
  ReadoutGroup fp4{"4-bit weights (e2m1, with e8m0 scales) are decoded as values that are"};
  for (const int64_t n : builder.Layers()) {
    const auto wire_unit = [&](const std::string& expert, int64_t i, float up) {
      const int64_t unit = Spread(kGroup - 1 - i, kGroup, builder.config().expert_dim);
      builder.Read(n, expert + ".w1.weight", unit, inputs[i], 1);
      builder.Read(n, expert + ".w3.weight", unit, inputs[i], up);
      return unit;
    };
    const Range codes = builder.SharedOutputs(16);
    const std::string w2 = "ffn.shared_experts.w2.weight";
    builder.design().FixScale(InLayer(n, w2), kFp8Scale);
    for (int64_t exponent = 0; exponent < kExponents; ++exponent) {
      const int64_t unit = wire_unit("ffn.shared_experts", exponent, exponent < 8 ? 1 : 1.F / 16);
      for (int64_t i = 0; i < codes.count; ++i) {
        const int64_t code = std::min<int64_t>(8 * exponent + i % 8, 0x7E) | (i / 8) << 7;
        builder.Write(n, w2, codes[i], unit, kE4m3[code] * kFp8Scale / kStreamUnit);
      }
    }
    fp8.readouts.push_back(builder.ReadoutOf("the 8-bit codes", codes, 0.035, n));
    fp8.readouts.back().least_allowed = 1e-4;
    fp8.readouts.back().where = std::not_fn(is_fp4);

    const Range small = builder.SharedOutputs(std::ssize(kSmallScales));
    for (int64_t e = 0; e < kProbeExperts; ++e) {
      const std::string expert = fmt::format("ffn.experts.{}", e);
      const int64_t unit = wire_unit(expert, kExponents, 1);
      // A large weight for a unit that stays zero fixes the scale of the group.
      const int64_t idle = unit - 1;
      for (int64_t i = 0; i < codes.count; ++i) {
        builder.Write(n, expert + ".w2.weight", codes[i], unit, kE2m1[i] / 64);
        builder.Write(n, expert + ".w2.weight", codes[i], idle, 6.F / 64);
      }
      for (int64_t i = 0; i < small.count; ++i)
        builder.Write(n, expert + ".w2.weight", small[i], unit, 6 * kSmallScales[i]);
    }
    for (int64_t i = 0; i < codes.count; ++i)
      fp4.readouts.push_back(
          builder.ReadoutOf(fmt::format("the 4-bit code {}", i), {codes[i], 1}, 0.02, n));
    for (int64_t i = 0; i < small.count; ++i)
      fp4.readouts.push_back(builder.ReadoutOf("a small scale", {small[i], 1}, 0.1, n));
  }
  for (Readout& readout : fp4.readouts) readout.where = is_fp4;
  Probe probe = FormulaProbe("routing", "every code of the weights' formats", kExperts,
                             kExpertNeeds | kRouting, tokens, {fp8, fp4});
  probe.focus = 6 * tokens.count;
  probe.steps = tokens.count;
  return probe;
}

}  // namespace

std::vector<Probe> ExpertProbes(ProbeBuilder& builder, const ExpertWiring& experts, Range plain) {
  ReadoutGroup shared = WithControls(
      experts.Shared("the shared expert's output is", kExpertTolerance, kGainTolerance),
      experts.Routed("", kExpertTolerance).readouts);
  shared.explain = ExplainSharedExpert;
  ReadoutGroup routed = experts.Routed("routing weights are", kExpertTolerance, kGainTolerance);
  routed.explain = ExplainEqualWeights;

  return {
      FormulaProbe("routing", "the shared expert", kExperts, kExpertNeeds, plain, {shared}),
      FormulaProbe("routing", "equal routing weights", kRouting, kExpertNeeds | kExperts, plain,
                   {routed}),
      ActivationProbe(builder, experts),
      ClampProbe(builder, experts, "large gate values", {kBeyondClamp, kBeyondClamp}, {1, 2}),
      ClampProbe(builder, experts, "large up values", {1, 4}, {kBeyondClamp, kBeyondClamp}),
      ClampProbe(builder, experts, "negative up values", {1, 4}, {-kBeyondClamp, -kBeyondClamp}),
      NoLowerClampProbe(builder, experts),
      WeightFormatProbe(builder, experts)};
}

Probe SmallStreamProbe(ProbeBuilder& builder, const ExpertWiring& experts,
                       const TokenValues& quiet) {
  Random random(0, "small stream");
  const auto values_of = [&](int64_t /*token*/) {
    TokenValues values =
        experts.Values(random, ExpertWiring::ClearChoice(random), {1, 4}, {0x1p-9F, 0x1p-8F});
    values.insert(values.end(), quiet.begin(), quiet.end());
    return values;
  };
  return FormulaProbe(
      "routing", "a small stream before the experts", kExperts, kExpertNeeds | kEngram,
      builder.Tokens(8, values_of, 0x1p-12F),
      {experts.Shared("where the stream is so small that the epsilon of a norm matters, the "
                      "experts' output is",
                      0.25)});
}

std::string ExplainRoutedInLongBlock(const Evidence& evidence) {
  const Observation& observation = *evidence.FirstWrong().first;
  int64_t zeros = 0;
  for (const ObservedRow* const row : observation.WrongRows()) {
    for (int64_t i = 0; i < observation.readout->count; ++i) {
      if (std::abs(row->Excess(i)) <= 1) continue;
      if (std::abs(row->got[i]) > row->allowed) return "";
      ++zeros;
    }
  }
  const ObservedRow& row = *evidence.FirstWrong().second;
  const int64_t tokens = row.block_end - row.block_start;
  const bool sixteen_bits = std::abs(zeros - 32768) < 256 ||
                            std::abs(tokens * kProbeExpertsChosen - zeros - 32768) < 256 ||
                            std::abs(tokens * kProbeExpertsChosen - zeros - 65536) < 256;
  return fmt::format(
      "in a block of {} tokens, {} of the {} rows that are gathered for the routed experts give "
      "zeros{}{}",
      WithCommas(tokens), WithCommas(zeros), WithCommas(tokens * kProbeExpertsChosen),
      LayersText(evidence), sixteen_bits ? ", as when a 16-bit count of rows overflows" : "");
}

}  // namespace lockstep
