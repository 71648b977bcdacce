// Every query is the same vector, turned so that it matches only the window row a fixed distance
// back. The logits show which token that was, and the angle at which its row comes out.

#include <algorithm>

#include "model/rotation.h"
#include "suites/probes/laps.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep::version_1 {
namespace {

constexpr int64_t kSymbolChannels = 4;
constexpr float kSharpness = 16;
constexpr float kSlowestPointer = 0.005F;  // A slower pair hardly turns within a window.

// Each of the first `layers` points at the symbols that the one before it found.
Probe PointerProbe(std::string suite, std::string name, const Design& blank, int64_t layers,
                   int64_t distance, int64_t length) {
  Probe probe{std::move(suite), std::move(name), blank, length};
  Design& design = probe.design;
  const Config& c = blank.config();
  for (int32_t token = 0; token < kProbeVocab; ++token) {
    design.Set("embed.weight", token, 0, 1);
    design.Set("embed.weight", token, 1 + Laps::Channel(token) % kSymbolChannels,
               Laps::Sign(token));
  }
  const auto pairs = design.SomePairs(c.head_dim, c.layers[0].ratio > 0);
  const float gain = kSharpness / InverseRoot<float>(c.head_dim);
  for (int64_t n = 0; n < layers; ++n) {
    for (int64_t i = 0; i < kSymbolChannels; ++i) {
      design.Set(n, "attn.wkv.weight", i,
                 n == 0 ? 1 + i : kShownFirst + (n - 1) * kSymbolChannels + i,
                 n == 0 ? 1 : 1 / kWriteGain);
      design.Show(n, i, n * kSymbolChannels + i);
    }
    int64_t logit = 16;
    for (const auto& [channel, frequency] : pairs) {
      design.Set(n, "attn.wkv.weight", channel, 0, 1);
      for (int64_t i = 0; i < 2 && layers == 1; ++i) design.Show(n, channel + i, logit++);
      if (frequency < kSlowestPointer) continue;
      const Turn turn = TurnAt(distance, frequency);
      design.Set(n, "attn.wq_b.weight", channel, 0, gain * turn.cos);
      design.Set(n, "attn.wq_b.weight", channel + 1, 0, -gain * turn.sin);
    }
    design.NormToOne(n, "attn.kv_norm", c.head_dim, 1 + static_cast<double>(pairs.size()));
  }
  design.SetLogitGain(64);
  probe.text = [length](uint64_t seed) {
    Random random(seed, "symbols");
    std::vector<int32_t> text(length);
    int64_t symbol = 0;
    for (int32_t& token : text)
      token = static_cast<int32_t>((symbol += random.Between(1, 2 * kSymbolChannels - 1)) %
                                   (2 * kSymbolChannels));
    return text;
  };
  // Until then there is no row to point at.
  probe.decided = [from = distance * layers](const std::vector<int32_t>& /*text*/, int64_t position,
                                             int64_t /*logit*/) { return position >= from; };
  return probe;
}

Json OneSource(int64_t layer = 0) {
  return {{"kv_source_layer_ids", {layer}}, {"index_source_layer_ids", {layer}}};
}

}  // namespace

Probe RotationProbe(const Config& model, bool compressed, int64_t focus) {
  const bool far = focus > 1000;
  // An idle compressed layer gives the engine a second table of frequencies to confuse with the
  // first.
  const Design blank = compressed ? Design(model, {2}, OneSource())
                       : far      ? Design(model, {0})
                                  : Design(model, {0, 2}, OneSource(1));
  const char* const name = compressed ? "rotation in a compressed layer"
                           : far      ? "rotation and window rows far out"
                                      : "rotation in a window layer";
  Probe probe = PointerProbe("rope", name, blank, 1, 41, std::min(focus + 200, int64_t{1} << 20));
  probe.focus = std::min(focus, probe.length - 16);
  probe.readouts = {
      {"the row that a rotated query finds", 0, kSymbolChannels, Readout::Rule::kEach, 0.45},
      {"the angle of attention's output", 16, 16, Readout::Rule::kEach, 0.35}};
  probe.explain = [](const WrongReadout& s) {
    return s.readout.first == 0
               ? "its query or the window rows are rotated by a wrong position or with wrong "
                 "frequencies"
               : "the output is not rotated back by its own position, or a slow frequency is wrong";
  };
  return probe;
}

Probe LateLayersProbe(const Config& model) {
  const Design blank(model, {1, 1, 1, 1}, OneSource());
  Probe probe = PointerProbe("layers", "a chain through four late layers", blank, 4,
                             blank.config().window - 1, 900);
  probe.focus = 700;
  probe.readouts = {{"a token that each layer fetches from its window's far end",
                     3 * kSymbolChannels, kSymbolChannels, Readout::Rule::kEach, 0.55}};
  probe.explain = [](const WrongReadout& /*s*/) {
    return "a late layer's window holds stale or wrong rows, as when those layers run on too short "
           "a tail of a prompt";
  };
  return probe;
}

}  // namespace lockstep::version_1
