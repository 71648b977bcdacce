// Random weights in one mechanism and none in the others. With no close call on the way, honest
// rounding moves the result by a few percent, and a wrong formula by far more.
#include <fmt/format.h>

#include <algorithm>

#include "model/random.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep::version_1 {
namespace {

constexpr int64_t kDenseLength = 600;
constexpr float kEmbeddingSize = 16;  // What the layers add then hardly moves the last norm.

float Noise(std::string_view purpose, int64_t row, int64_t col) {
  Random random(0, purpose);
  random.Skip(row << 20 | col);
  return Bf(random.Bell());
}

float Embedding(int64_t token, int64_t channel) {
  return channel >= kShownFirst && channel < kShownFirst + kShown
             ? 0
             : kEmbeddingSize * Noise("e", token, channel);
}

Probe DenseProbe(const std::string& suite, const std::string& name, const Design& blank,
                 double tolerance, const std::string& meaning) {
  Probe probe{suite, name, blank, kDenseLength, 200};
  probe.design.Fill("embed.weight", Embedding);
  probe.design.SetLogitGain(4 * kEmbeddingSize / InverseRoot<float>(blank.config().hidden));
  probe.readouts = {{name, 0, kShown, Readout::Rule::kRms, tolerance}};
  probe.text = [image = blank.config().image_token](uint64_t seed) {
    std::vector<int32_t> text = Random(seed, "dense").Tokens(kDenseLength, kProbeVocab);
    std::ranges::replace(text, image, 0);
    return text;
  };
  probe.explain = [meaning](const WrongReadout& /*s*/) { return meaning; };
  return probe;
}

Json AllRowsPicked() {
  return {{"kv_source_layer_ids", {0}}, {"index_source_layer_ids", {0}}, {"index_topk", 512}};
}

float GateWeight(int64_t expert, int64_t channel, int64_t hidden) {
  return Bf(0.6F * InverseRoot<float>(hidden) * Noise("g", expert, channel));
}
float GateBias(int64_t /*row*/, int64_t expert) { return 0.5F * Noise("b", 0, expert); }
constexpr float kExpertInputGain = 2.5F;  // Takes a third of the activations into the clamp.

// How far the last expert chosen for this token is ahead of the next.
double RoutingMargin(const Config& c, int32_t token) {
  double squares = 0;
  std::vector<double> scores(c.experts);
  for (int64_t i = 0; i < c.hidden; ++i) {
    const double x = Embedding(token, i);
    squares += x * x;
    for (int64_t e = 0; e < c.experts; ++e) scores[e] += x * GateWeight(e, i, c.hidden);
  }
  const double scale = kExpertInputGain / std::sqrt(squares / static_cast<double>(c.hidden));
  for (int64_t e = 0; e < c.experts; ++e)
    scores[e] = std::sqrt(Softplus(scores[e] * scale)) + GateBias(0, e);
  std::ranges::sort(scores, std::greater<>());
  return scores[c.experts_per_token - 1] - scores[c.experts_per_token];
}

}  // namespace

Probe EngramProbe(const Config& model) {
  Probe probe = DenseProbe("engram", "what engram adds",
                           Design(model, {0, 0}, {{"engram_layer_ids", {0, 1}}}), 0.07,
                           "engram reads wrong table rows, or gates them wrongly; next to a "
                           "block's start or after a reset, suspect its history of tokens");
  probe.design.Randomise(".engram.");
  // Takes the gates' inputs to where their square root matters.
  for (const int64_t n : {0, 1}) {
    probe.design.Fill(fmt::format("layers.{}.engram.q_weight", n),
                      [](int64_t copy, int64_t i) { return 4 + Noise("q", copy, i); });
  }
  return probe;
}

Probe RoutingProbe(const Config& model) {
  const int64_t chosen = ShapeAtWidthsOf(model)["num_experts_per_tok"];
  Probe probe = DenseProbe("routing", "the experts' output",
                           Design(model, {0}, {{"n_routed_experts", 2 * chosen + 4}}), 0.22,
                           "routing chooses wrong experts or gives them wrong weights, or an "
                           "expert's activation is wrong");
  Design& design = probe.design;
  const Config c = design.config();
  design.Randomise("experts.");
  design.Fill("layers.0.ffn_norm.weight", [](int64_t, int64_t) { return kExpertInputGain; });
  design.Fill("layers.0.ffn.gate.weight",
              [hidden = c.hidden](int64_t e, int64_t i) { return GateWeight(e, i, hidden); });
  design.Fill("layers.0.ffn.gate.bias", GateBias);
  probe.text = [c, clear = std::vector<int32_t>()](uint64_t seed) mutable {
    for (int32_t token = clear.empty() ? 0 : kProbeVocab; token < kProbeVocab; ++token) {
      if (RoutingMargin(c, token) > 0.06) clear.push_back(token);
    }
    std::vector<int32_t> text = Random(seed, "routing").Tokens(kDenseLength, std::ssize(clear));
    for (int32_t& token : text) token = clear[token];
    std::ranges::replace(text, c.image_token, clear.front());
    return text;
  };
  return probe;
}

Probe AttentionProbe(const Config& model, bool compressed) {
  Probe probe =
      compressed
          ? DenseProbe(
                "attention", "one softmax over both kinds of row",
                Design(model, {2}, AllRowsPicked()), 0.36,
                "window rows, compressed rows and the sink do not share one softmax with one scale")
          : DenseProbe("attention", "attention's output", Design(model, {0}), 0.3,
                       "attention weighs its rows wrongly (the scale, the sink, a norm), or mixes "
                       "up heads or groups");
  probe.design.Randomise(".attn.");
  // Four-bit rows blur the scores, so beside them queries are smaller and the sink is larger.
  const int64_t rank = probe.design.config().q_rank;
  probe.design.NormToOne(0, "attn.q_norm", rank, static_cast<double>(rank) / (compressed ? 4 : 2));
  probe.design.Fill("layers.0.attn.attn_sink", [=](int64_t, int64_t head) {
    return (compressed ? 7.5F : 5.5F) - static_cast<float>(head % 3);
  });
  return probe;
}

// All rows are picked, and the window rows are zero.
Probe PoolingProbe(const Config& model) {
  Probe probe = DenseProbe(
      "rows", "the gated average of a pair", Design(model, {2}, AllRowsPicked()), 0.35,
      "a pair's tokens are averaged with wrong gates, or its compressed row is normed wrongly");
  for (const char* const part : {"compressor.", "wo_a", "wo_b"}) probe.design.Randomise(part);
  const float gain = 3 * InverseRoot<float>(probe.design.config().hidden);
  probe.design.Fill("layers.0.attn.compressor.wgate.weight",
                    [gain](int64_t row, int64_t col) { return gain * Noise("p", row, col); });
  return probe;
}

// Every token takes every expert.
Probe MixingProbe(const Config& model) {
  Probe probe =
      DenseProbe("mixing", "the mixed copies of the stream", Design(model, {0, 0}), 0.3,
                 "the copies of the stream are read, mixed or written with wrong weights");
  for (const char* const part : {"experts.", ".hc_"}) probe.design.Randomise(part);
  // The first experts write mainly into copy 0. Each sublayer moves the first three copies one on
  // in a ring and reads where that output then lies, and the last experts write there too.
  const int64_t copies = probe.design.config().copies;
  for (int64_t sublayer = 0; sublayer < 4; ++sublayer) {
    probe.design.Fill(
        fmt::format("layers.{}.hc_{}_base", sublayer / 2, sublayer % 2 == 0 ? "attn" : "ffn"),
        [=](int64_t, int64_t i) {
          if (i < 2 * copies) return i % copies == (sublayer + 2) % 3 ? 1.F : -3.F;
          const int64_t from = i / copies - 2;
          // It takes several Sinkhorn rounds to even out the raised column.
          return ((from < 3 ? (from + 1) % 3 : from) == i % copies ? 3.F : 0.F) +
                 (i % copies == 1 ? 5.F : 0.F);
        });
  }
  // Here what a layer writes must matter to the next.
  constexpr float kSmaller = 0.125F;
  probe.design.Fill("embed.weight", [](int64_t token, int64_t channel) {
    return kSmaller * Embedding(token, channel);
  });
  probe.design.SetLogitGain(4 * kSmaller * kEmbeddingSize /
                            InverseRoot<float>(probe.design.config().hidden));
  return probe;
}

}  // namespace lockstep::version_1
