// The experts and the router of a probe checkpoint. In every layer each expert writes into an
// output of its own, and a token sets the router's logits and the experts' activations.
#ifndef LOCKSTEP_SUITES_PROBES_EXPERTS_H_
#define LOCKSTEP_SUITES_PROBES_EXPERTS_H_

#include <array>

#include "suites/probes/builder.h"

namespace lockstep {

inline constexpr int64_t kProbeExperts = 8;
inline constexpr int64_t kProbeExpertsChosen = 6;

// These go by an expert's role. Which expert has a role differs from layer to layer.
using RouterLogits = std::array<float, kProbeExperts>;
// Two are far ahead. The others differ only in float32, and roles 3 and 6 come last.
inline constexpr RouterLogits kRouterBias = {
    10.5F,           10.5F,           8.5F + 0x3p-11F, 8.5F - 0x2p-11F,
    8.5F + 0x1p-11F, 8.5F + 0x2p-11F, 8.5F - 0x3p-11F, 8.5F};

// Of the experts of a ClearChoice().
inline constexpr float kClearScore = 4;
inline constexpr std::string_view kBiasInWeights =
    "the router's bias enters the routing weights, and not only the choice of experts";

struct Bounds {
  float least, most;
};

class ExpertWiring {
 public:
  // An expert's output is the sum of this many activations, each with inputs of its own, so that
  // their rounding errors mostly cancel.
  static constexpr int64_t kUnits = 12;

  explicit ExpertWiring(ProbeBuilder& builder);

  // For a token whose products with w1 lie within `gate`, and those with w3 within `up`.
  TokenValues Values(Random& random, const RouterLogits& logits, Bounds gate = {1, 4},
                     Bounds up = {1, 2}) const;
  // Six equal logits, far ahead of the other two with any bias.
  static RouterLogits ClearChoice(Random& random);

  // With a readout for each layer.
  ReadoutGroup Routed(std::string subject, double tolerance, double gain_tolerance = 0) const;
  ReadoutGroup Shared(std::string subject, double tolerance, double gain_tolerance = 0) const;

 private:
  Range gate_, up_, logits_;
  std::vector<Readout> routed_, shared_;
};

// `plain` are tokens with the usual Values() and a ClearChoice().
std::vector<Probe> ExpertProbes(ProbeBuilder& builder, const ExpertWiring& experts, Range plain);
std::vector<Probe> RouterProbes(ProbeBuilder& builder, const ExpertWiring& experts);
// With the values `quiet`, nothing but the experts writes into the stream.
Probe SmallStreamProbe(ProbeBuilder& builder, const ExpertWiring& experts,
                       const TokenValues& quiet);
// Names routed outputs that are zero for some tokens of a long block.
std::string ExplainRoutedInLongBlock(const Evidence& evidence);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_EXPERTS_H_
