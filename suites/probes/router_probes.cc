// Which experts the router chooses, and the weights that it gives them.
#include <algorithm>
#include <numeric>

#include "suites/probes/evidence.h"
#include "suites/probes/experts.h"

namespace lockstep {
namespace {

constexpr uint32_t kRouterNeeds = kHead | kWriting | kExperts;
constexpr double kRouterTolerance = 0.14;

// A router, right or wrong.
struct Router {
  std::function<double(double)> score = [](double z) { return std::sqrt(Softplus(z)); };
  std::function<double(float)> bias = [](float bias) { return bias; };
  bool bias_in_weights = false;

  // By role, and adding up to 1. Equal scores go to the lower id, which depends on the layer.
  std::array<double, kProbeExperts> Weights(const RouterLogits& logits, int64_t layer) const {
    std::array<int64_t, kProbeExperts> roles{};
    for (int64_t role = 0; role < kProbeExperts; ++role)
      roles[(role + layer) % kProbeExperts] = role;
    const auto biased = [&](int64_t role) { return score(logits[role]) + bias(kRouterBias[role]); };
    std::ranges::stable_sort(roles, std::greater<>(), biased);
    std::array<double, kProbeExperts> weights{};
    for (const int64_t role : std::span(roles).first(kProbeExpertsChosen))
      weights[role] = bias_in_weights ? biased(role) : score(logits[role]);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= sum;
    return weights;
  }
};

const std::vector<std::pair<std::string, Router>>& WrongRouters() {
  static const std::vector<std::pair<std::string, Router>> routers = {
      {"the router's bias plays no part in the choice of experts",
       {.bias = [](float) { return 0; }}},
      {"the router's float32 bias is rounded to 16 bits (bfloat16 or float16), which changes the "
       "choice of experts",
       {.bias = [](float bias) { return Bf(bias); }}},
      {std::string(kBiasInWeights), {.bias_in_weights = true}},
      {"the router's scores are softplus without its square root",
       {.score = [](double z) { return Softplus(z); }}},
      {"the router's scores are a sigmoid, and not the square root of softplus",
       {.score = [](double z) { return 1 / (1 + std::exp(-z)); }}}};
  return routers;
}

// `only` are the wrong routers that the tokens can tell from a right one and from each other.
Probe RouterProbe(ProbeBuilder& builder, const ExpertWiring& experts, const std::string& name,
                  const std::string& subject, const std::function<RouterLogits(Random&)>& make,
                  const std::vector<size_t>& only = {}, int64_t count = 16) {
  Random random(0, name);
  std::vector<RouterLogits> logits;
  const Range tokens = builder.Tokens(
      count, [&](int64_t) { return experts.Values(random, logits.emplace_back(make(random))); });
  ReadoutGroup group = experts.Routed(subject, kRouterTolerance);
  group.explain = [=](const Evidence& evidence) -> std::string {
    if (evidence.Wrong().front()->readout->count != kProbeExperts) return "";
    std::vector<Hypothesis> hypotheses;
    for (const size_t i : only) {
      const auto predict = [&, i](const Readout& readout, const ObservedRow& row, int64_t role) {
        if (readout.count != kProbeExperts) return double{row.got[role]};
        // All experts compute the same, so the outputs are the weights times their sum.
        return std::accumulate(row.expected.begin(), row.expected.end(), 0.0) *
               WrongRouters()[i].second.Weights(logits[evidence.text[row.position] - tokens.first],
                                                readout.layer)[role];
      };
      hypotheses.push_back({WrongRouters()[i].first, predict});
    }
    return OnlyExplanation(hypotheses, evidence);
  };
  return FormulaProbe("routing", name, kRouting, kRouterNeeds, tokens, {group});
}

RouterLogits AllWithin(Random& random, float least, float most) {
  RouterLogits logits;
  for (float& logit : logits) logit = Uniform(random, least, most);
  return logits;
}

// Two roles without the large bias get `logit`.
RouterLogits LeavingOutTwo(Random& random, RouterLogits logits, float logit) {
  const int64_t first = random.Below(kProbeExperts - 2);
  logits[2 + first] = logit;
  logits[2 + (first + random.Between(1, kProbeExperts - 3)) % (kProbeExperts - 2)] = logit;
  return logits;
}

// The weight of role 0 goes with the exponential of its logit, so it shows the logits' scale.
Probe UnequalWeightsProbe(ProbeBuilder& builder, const ExpertWiring& experts) {
  Probe probe = RouterProbe(
      builder, experts, "unequal routing weights", "unequal routing weights are",
      [](Random& random) {
        RouterLogits logits = LeavingOutTwo(random, AllWithin(random, -2, 8), -14);
        logits[0] = Uniform(random, -10, -8);
        return logits;
      },
      {2, 3, 4}, 32);
  ReadoutGroup small =
      experts.Routed("the routing weight of an expert whose router logit is near -9 is", 0.4, 0.05);
  for (Readout& readout : small.readouts) {
    readout.count = 1;
    readout.gain_rows = 8;
  }
  probe.groups.push_back(small);
  return probe;
}

// Roles 0 and 1 score 1, and 3 with their lead in bias. Two others score `rival`, less or plus
// `margin`.
RouterLogits BiasAgainstScore(Random& random, double rival, double margin) {
  const auto logit_of = [](double score) {
    return Bf(static_cast<float>(std::log(std::expm1(score * score))));
  };
  RouterLogits logits;
  logits.fill(logit_of(5));
  logits[0] = logits[1] = logit_of(1);
  return LeavingOutTwo(random, logits, logit_of(rival + (random.Below(2) == 0 ? -margin : margin)));
}

Probe WithExplanation(Probe probe, const std::function<std::string(double gain)>& explain) {
  probe.groups.front().explain = [explain](const Evidence& evidence) {
    // Part of the softplus may survive at one end of the range.
    const double gain = evidence.Wrong().front()->Gain();
    const std::string text = explain(gain);
    return text.empty() ? text : text + LayersText(evidence);
  };
  return probe;
}

}  // namespace

std::vector<Probe> RouterProbes(ProbeBuilder& builder, const ExpertWiring& experts) {
  const auto add = std::bind_front(RouterProbe, std::ref(builder), std::cref(experts));
  const auto within = [](float least, float most) {
    return [=](Random& random) { return AllWithin(random, least, most); };
  };
  const std::vector<size_t> none;
  return {UnequalWeightsProbe(builder, experts),
          add(
              "the router's bias", "the choice of experts where the bias decides it is",
              [](Random& random) { return BiasAgainstScore(random, 2, 0.4); },
              std::vector<size_t>{0}, 16),
          add("biases that differ only in float32",
              "the choice of experts between biases that differ only in float32 is", within(1, 1),
              std::vector<size_t>{1}, 8),
          add(
              "a close call between bias and score",
              "the choice of experts where bias and score differ by 2% of the bias is",
              [](Random& random) { return BiasAgainstScore(random, 3, 0.04); }, none, 16),
          WithExplanation(
              add("router logits far below zero",
                  "routing weights for router logits between -21 and -17 are", within(-21, -17),
                  none, 16),
              [](double gain) {
                return gain > 0.05 ? ""
                                   : "the router's softplus underflows to zero for logits below "
                                     "-17, as log(1 + "
                                     "exp(z)) does in float32, so the routed experts give zeros";
              }),
          WithExplanation(
              add("router scores that add up to little",
                  "routing weights for router logits near -30 are", within(-32, -28), none, 16),
              [](double gain) {
                return gain > 0.9 || gain <= 0.005
                           ? ""
                           : "routing weights are too small where the scores add up to "
                             "about 2e-6, as when their sum gets a larger epsilon than "
                             "1e-20 or a lower bound";
              }),
          add(
              "large router logits", "routing weights for router logits of 90 and more are",
              [](Random& random) { return LeavingOutTwo(random, AllWithin(random, 90, 240), 30); },
              none, 16)};
}

}  // namespace lockstep
