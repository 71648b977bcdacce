// Every expert. A token's bits choose a group of neighbouring experts, in all layers alike.
#include <algorithm>
#include <bit>

#include "suites/probes/counts.h"
#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

constexpr int64_t kGroupBits = 6;
// Experts that share an output differ in size, and are no power of two apart.
constexpr int64_t kExpertOutputs = 61;
constexpr std::array<float, 7> kExpertSizes = {1, 1.5F, 2, 3, 4, 6, 8};

// `group_of` gives the group that a token chooses.
std::string ExplainExperts(const Evidence& evidence,
                           const std::function<int64_t(int32_t)>& group_of) {
  const int64_t chosen = evidence.config.experts_per_token;
  std::set<int64_t> missing;
  std::set<int64_t> wrong;
  bool others_lit = false;
  for (const ObservedRow* const row : evidence.all[0].WrongRows()) {
    const auto outputs = std::ssize(row->got);
    const int64_t first = group_of(evidence.text[row->position]) * chosen;
    for (int64_t i = 0; i < outputs; ++i) {
      const int64_t expert = first + (i + outputs - first % outputs) % outputs;
      if (std::abs(row->Excess(i)) <= 1) continue;
      if (expert >= first + chosen) {
        others_lit = true;
      } else {
        wrong.insert(expert);
        if (std::abs(row->got[i]) < row->allowed) missing.insert(expert);
      }
    }
  }
  if (wrong.empty()) return "the router chooses wrong experts";
  if (others_lit && 2 * missing.size() > wrong.size()) {
    // An expert that stands in for another may write into the output of a third.
    std::erase_if(wrong, [&](int64_t e) { return e < *missing.begin() || e > *missing.rbegin(); });
    return fmt::format("the router never chooses {}, and takes others in {} place",
                       NumbersText("expert", wrong), wrong.size() == 1 ? "its" : "their");
  }
  if (missing == wrong)
    return NumbersText("expert", wrong) + (wrong.size() == 1 ? " gives zeros" : " give zeros");
  return fmt::format("the output of {} is wrong", NumbersText("expert", wrong));
}

}  // namespace

std::vector<Probe> EveryExpertProbes(ProbeBuilder& builder, LayerSelection& selection,
                                     bool sparse) {
  const Config& c = builder.config();
  const int64_t groups = c.experts / c.experts_per_token;
  const Range outputs = {selection.outputs().first, kExpertOutputs};
  const Range bits = builder.Inputs(kGroupBits);
  const Range alone = builder.Inputs(1);
  const Range together = builder.Inputs(3);
  const Range routes = builder.Inputs(1);
  const Range shared = builder.Inputs(1);
  const auto bit_of = [](int64_t group, int64_t bit) {
    return (group >> bit & 1) == 0 ? -1.F : 1.F;
  };
  std::vector<int64_t> layers = builder.Layers();
  if (sparse) layers = {0, c.layer_count() - 1};
  for (const int64_t n : layers) {
    builder.Later([=, test = selection.Test(n)](ProbeBuilder& later) {
      for (int64_t e = 0; e < c.experts; ++e) {
        for (int64_t bit = 0; bit < bits.count; ++bit)
          later.Read(n, "ffn.gate.weight", e, bits[bit], bit_of(e / c.experts_per_token, bit));
        // Half of the groups, and others in each layer, are chosen only thanks to their bias.
        const int64_t group = e / c.experts_per_token;
        if (Random(n * groups + group).Below(2) == 0) {
          later.Read(n, "ffn.gate.weight", e, routes.first, -4);
          later.design().Set(n, "ffn.gate.bias", 0, e, 0.9F);
        }
        // One unit writes into the expert's output, in the selected layer. Another writes into the
        // layer's output, in all layers at once.
        const std::string expert = fmt::format("ffn.experts.{}.", e);
        for (const auto& [input, weight] : test)
          later.Read(n, expert + "w1.weight", 0, input, 16 * weight);
        later.Read(n, expert + "w3.weight", 0, alone.first, 1);
        later.Write(n, expert + "w2.weight", outputs[e], 0, kExpertSizes[e / outputs.count] / 8);
        later.Read(n, expert + "w1.weight", 1, together[0], 8);
        later.Read(n, expert + "w3.weight", 1, together[1], 1);
        later.Read(n, expert + "w3.weight", 1, together[2], 1);
        later.Write(n, expert + "w2.weight", outputs[n], 1,
                    std::popcount<uint64_t>(group) % 2 == 0 ? 0.125F : 0.25F);
      }
    });
  }
  for (const int64_t n : builder.Layers()) {
    builder.Read(n, "ffn.shared_experts.w1.weight", 0, shared.first, 8);
    for (const int64_t i : {1, 2})
      builder.Read(n, "ffn.shared_experts.w3.weight", 0, together[i], 1);
    builder.Write(n, "ffn.shared_experts.w2.weight", outputs[n], 0, 0.125F);
  }
  const auto tokens_with = [&](const std::function<TokenValues(int64_t)>& more) {
    return builder.Tokens(groups, [&](int64_t group) {
      TokenValues values = more(group);
      values.emplace_back(routes.first, 1);
      for (int64_t bit = 0; bit < bits.count; ++bit)
        values.emplace_back(bits[bit], bit_of(group, bit));
      return values;
    });
  };

  const Range one_layer = tokens_with([&](int64_t group) {
    TokenValues values = selection.Values(layers[group % layers.size()]);
    values.emplace_back(alone.first, 1);
    return values;
  });
  ReadoutGroup each{"the routed experts' outputs are",
                    {builder.ReadoutOf("the output of each expert", outputs, 0.12)},
                    [one_layer](const Evidence& evidence) {
                      return ExplainExperts(evidence,
                                            [&](int32_t token) { return token - one_layer.first; });
                    }};

  // Two exact 8-bit numbers add up to one of 64 values across an octave, so roundings cancel.
  // None of those is a tie.
  const auto all_at_once = [&](const std::string& name, const std::string& shows, int64_t input,
                               const std::vector<int64_t>& shown) {
    const Range tokens = tokens_with([&](int64_t group) {
      const int64_t rest = group / 8;
      return TokenValues{{input, 1},
                         {together[1], 1 + static_cast<float>(group % 8) / 8},
                         {together[2], static_cast<float>(2 * rest + 1) / 128}};
    });
    ReadoutGroup group{shows + " is"};
    for (const int64_t n : shown) {
      Readout readout = builder.ReadoutOf(shows, {outputs[n], 1}, 0.14, n);
      readout.gain_tolerance = kGainTolerance;
      readout.gain_rows = groups;
      group.readouts.push_back(readout);
    }
    return CountsProbe("routing", name, kRouting, group, ShuffledText(tokens, groups), 0, 4);
  };
  return {CountsProbe("routing", "every expert", kRouting, each, ShuffledText(one_layer, groups), 0,
                      16),
          all_at_once("the routed experts of every layer", "the sum of the routed experts",
                      together[0], layers),
          all_at_once("the shared expert of every layer", "the shared expert's output",
                      shared.first, builder.Layers())};
}

}  // namespace lockstep
