#include "suites/probes/experts.h"

namespace lockstep {
namespace {

constexpr float kUnitWeight = 1.F / 16;
// Keeps the inputs of large logits from moving the norm of the stream.
constexpr float kRouterGain = 16;

ReadoutGroup WithTolerances(std::string subject, std::vector<Readout> readouts, double tolerance,
                            double gain_tolerance) {
  for (Readout& readout : readouts) {
    readout.tolerance = tolerance;
    readout.gain_tolerance = gain_tolerance;
  }
  return {std::move(subject), std::move(readouts)};
}

}  // namespace

ExpertWiring::ExpertWiring(ProbeBuilder& builder)
    : gate_(builder.Inputs(kUnits)),
      up_(builder.Inputs(kUnits)),
      logits_(builder.Inputs(kProbeExperts)) {
  const auto wire = [&](int64_t layer, const std::string& expert, int64_t output) {
    for (int64_t i = 0; i < kUnits; ++i) {
      const int64_t unit = Spread(i, kGroup, builder.config().expert_dim);
      builder.Read(layer, expert + ".w1.weight", unit, gate_[i], 1);
      builder.Read(layer, expert + ".w3.weight", unit, up_[i], 1);
      builder.Write(layer, expert + ".w2.weight", output, unit, kUnitWeight);
    }
  };
  for (const int64_t n : builder.Layers()) {
    const Range routed = builder.Outputs(kProbeExperts);
    const Range shared = builder.Outputs(1);
    for (int64_t role = 0; role < kProbeExperts; ++role) {
      const int64_t expert = (role + n) % kProbeExperts;
      wire(n, fmt::format("ffn.experts.{}", expert), routed[role]);
      builder.Read(n, "ffn.gate.weight", expert, logits_[role], kRouterGain);
      builder.design().Set(n, "ffn.gate.bias", 0, expert, kRouterBias[role]);
    }
    wire(n, "ffn.shared_experts", shared.first);
    routed_.push_back(builder.ReadoutOf("the routed experts' outputs", routed, 0, n));
    shared_.push_back(builder.ReadoutOf("the shared expert's output", shared, 0, n));
  }
}

TokenValues ExpertWiring::Values(Random& random, const RouterLogits& logits, Bounds gate,
                                 Bounds up) const {
  TokenValues values;
  for (int64_t i = 0; i < kUnits; ++i) {
    values.emplace_back(gate_[i], Uniform(random, gate.least, gate.most));
    values.emplace_back(up_[i], Uniform(random, up.least, up.most));
  }
  for (int64_t role = 0; role < kProbeExperts; ++role)
    values.emplace_back(logits_[role], logits[role] / kRouterGain);
  return values;
}

RouterLogits ExpertWiring::ClearChoice(Random& random) {
  RouterLogits logits;
  logits.fill(kClearScore * kClearScore);
  const int64_t first = random.Below(kProbeExperts);
  logits[first] = -4;
  logits[(first + random.Between(1, kProbeExperts - 1)) % kProbeExperts] = -4;
  return logits;
}

ReadoutGroup ExpertWiring::Routed(std::string subject, double tolerance,
                                  double gain_tolerance) const {
  return WithTolerances(std::move(subject), routed_, tolerance, gain_tolerance);
}

ReadoutGroup ExpertWiring::Shared(std::string subject, double tolerance,
                                  double gain_tolerance) const {
  return WithTolerances(std::move(subject), shared_, tolerance, gain_tolerance);
}

}  // namespace lockstep
