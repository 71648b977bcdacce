#include "suites/probes/counts.h"

#include <algorithm>

#include "base/units.h"
#include "suites/probes/engram.h"
#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

constexpr int64_t kCountsOutputs = 64;
constexpr int64_t kLowLayers = 8;

constexpr int64_t kIdBits = 17;
constexpr int64_t kFirstVocabularyToken = 4096;  // Those before belong to other probes.
constexpr int64_t kFirstVocabularyLogit = 4 + kCountsOutputs;  // Other probes read those before.
constexpr int64_t kMostLogitsRead = 255;
constexpr int64_t kSparseStride = 128;

std::string ExplainVocabulary(const Evidence& evidence) {
  std::set<int64_t> tokens;
  std::set<int64_t> logits;
  bool zeros = true;
  for (const Observation* const observation : evidence.Wrong()) {
    for (const ObservedRow* const row : observation->WrongRows()) {
      if (observation == evidence.all.data()) tokens.insert(evidence.text[row->position]);
      for (int64_t i = 0; i < observation->readout->count; ++i) {
        if (std::abs(row->Excess(i)) <= 1) continue;
        logits.insert(observation->readout->Logit(i));
        zeros &= std::abs(row->got[i]) < row->allowed;
      }
    }
  }
  const std::set<int64_t>& ids = tokens.empty() ? logits : tokens;
  const std::string span = ids.size() == 1
                               ? "id " + WithCommas(*ids.begin())
                               : fmt::format("at least {} ids of the vocabulary, from {} to {},",
                                             WithCommas(std::ssize(ids)), WithCommas(*ids.begin()),
                                             WithCommas(*ids.rbegin()));
  return fmt::format("the {} of {} are {}", tokens.empty() ? "logits" : "embeddings", span,
                     zeros ? "zero" : "wrong");
}

}  // namespace

LayerSelection::LayerSelection(ProbeBuilder& builder)
    : builder_(builder),
      outputs_(builder.SharedOutputs(kCountsOutputs)),
      high_(builder.Inputs(DivideUp(builder.config().layer_count(), kLowLayers))),
      low_(builder.Inputs(kLowLayers)),
      selects_(builder.Inputs(1)) {
  // Every sublayer writes with a weight of its own, to which all three of its tensors contribute.
  const Config& c = builder.config();
  const auto [constant, size] = builder.Constant();
  Random random(0, "writing weights");
  for (const int64_t n : builder.Layers()) {
    for (const std::string prefix : {"hc_attn_", "hc_ffn_"}) {
      const float base = Uniform(random, -1.5F, -0.5F);
      builder.design().Set(n, prefix + "scale", 0, 1, Uniform(random, 0.5F, 1.5F));
      for (int64_t copy = 0; copy < c.copies; ++copy) {
        builder.design().Set(n, prefix + "base", 0, c.copies + copy, base);
        builder.design().Set(n, prefix + "fn", c.copies + copy, copy * c.hidden + constant,
                             1 / size);
      }
    }
  }
}

TokenValues LayerSelection::Test(int64_t layer) const {
  return {{high_[layer / kLowLayers], 1}, {low_[layer], 1}, {selects_.first, -1}};
}

TokenValues LayerSelection::Values(int64_t layer) const {
  if (layer == kNone) return {{selects_.first, 1}};
  return {{high_[layer / kLowLayers], 1}, {low_[layer], 1}, {selects_.first, 1}};
}

Range LayerSelection::Tokens(int64_t variants, const std::function<TokenValues(int64_t)>& more) {
  const int64_t layers = builder_.config().layer_count();
  return builder_.Tokens(variants * layers, [&](int64_t i) {
    TokenValues values = Values(i % layers);
    std::ranges::copy(more(i / layers), std::back_inserter(values));
    return values;
  });
}

std::vector<Readout> LayerSelection::ByLayer(const Readout& readout, Range tokens,
                                             int64_t first_layer) const {
  const int64_t layers = builder_.config().layer_count();
  std::vector<Readout> readouts;
  for (int64_t n = first_layer; n < layers; ++n) {
    Readout& own = readouts.emplace_back(readout);
    own.layer = n;
    own.where = [=](const Text& text, int64_t p) {
      return tokens.Holds(text[p]) && (text[p] - tokens.first) % layers == n;
    };
  }
  return readouts;
}

TextMaker LayerSelection::TextOf(Range tokens, int64_t focus, int64_t length) const {
  return [=, layers = builder_.config().layer_count()](uint64_t seed) {
    const int64_t skipped = RoundUp(focus, layers) - focus;
    Text text = ShuffledText({tokens.first, layers}, skipped + length)(seed);
    text.erase(text.begin(), text.begin() + skipped);
    Random random(seed, "variants");
    for (int32_t& token : text)
      token += static_cast<int32_t>(layers * random.Below(tokens.count / layers));
    return text;
  };
}

Probe CountsProbe(std::string suite, std::string name, Mechanism mechanism, ReadoutGroup group,
                  TextMaker text, int64_t focus, int64_t steps) {
  const int64_t length = std::ssize(text(0));
  return {.suite = std::move(suite),
          .name = std::move(name),
          .mechanism = mechanism,
          .needs = kEveryMechanism & ~(kEngram | kMixing),
          .groups = {std::move(group)},
          .text = std::move(text),
          .length = length,
          .focus = focus,
          .schedules = Schedules::kFewFeeds,
          .steps = steps};
}

// The stream's constant keeps the gates shut for the tokens of other probes.
Probe EveryEngramColumnProbe(ProbeBuilder& builder, Range outputs) {
  constexpr float kDecisive = 900;
  const Config& c = builder.config();
  const Range open = builder.Inputs(1);
  const auto [constant, size] = builder.Constant();
  std::vector<Range> by_layer;
  for (const int64_t n : c.engram_layers) {
    by_layer.push_back({outputs[std::ssize(by_layer) * c.engram_columns()], c.engram_columns()});
    WireEngramValues(builder, n, by_layer.back());
    for (int64_t copy = 0; copy < c.copies; ++copy)
      WireEngramGate(builder, n, copy,
                     {{{constant, -kDecisive / size},
                       {builder.Column(open.first), 2 * kDecisive / kStreamUnit}}});
  }
  // The last ids have the largest classes.
  const Range tokens = {c.vocab - 63, 32};
  for (int64_t i = 0; i < tokens.count; ++i) builder.SetToken(tokens[i], {{open.first, 1}});
  Probe probe = CountsProbe("engram", "every engram column", kEngram,
                            EngramColumns(builder, by_layer), ShuffledText(tokens, 32), 16, 8);
  probe.needs = kHead;
  return probe;
}

// A token's embedding spells its id in the first outputs. Each position reads other logits, and all
// positions together read every one.
Probe VocabularyProbe(ProbeBuilder& builder, Range outputs, bool sparse) {
  const Config& c = builder.config();
  const int64_t stride = sparse ? kSparseStride : 1;
  const Range lit = builder.Inputs(1);
  // The engram probe has some of the last ids, and one is the image token.
  const int64_t end = c.vocab - 64;
  const auto fed = [=](int64_t id) { return std::min(id, end - 1) / stride * stride; };
  builder.Later([=, last = c.vocab - 1](ProbeBuilder& later) {
    const auto spell = [&](int64_t id) {
      TokenValues values = {{lit.first, 1}};
      for (int64_t bit = 0; bit < kIdBits; ++bit)
        values.emplace_back(outputs[bit], (id >> bit & 1) == 0 ? -1 : 1);
      later.SetToken(id, values);
    };
    for (int64_t id = kFirstVocabularyToken; id < end; id += stride) spell(id);
    spell(last);
    Random random(0, "vocabulary");
    for (int64_t id = last; id >= kFirstVocabularyLogit; id -= stride) {
      const float size = Uniform(random, 1, 2);
      later.AddToLogit(id, lit.first, random.Below(2) == 0 ? size : -size);
    }
  });

  const int64_t length = DivideUp(c.vocab - kFirstVocabularyLogit, kMostLogitsRead - kIdBits);
  ReadoutGroup group{"the vocabulary is",
                     {builder.ReadoutOf("the token's id", {outputs.first, kIdBits}, 0.1)},
                     ExplainVocabulary};
  for (int64_t p = 0; p < length; ++p) {
    const int64_t first = kFirstVocabularyLogit + p;
    group.readouts.push_back({.shows = "the logits of the vocabulary",
                              .first = first,
                              .count = DivideUp(c.vocab - first, length),
                              .tolerance = 0.02,
                              .stride = length,
                              .where = [p](const Text& /*text*/, int64_t at) { return at == p; }});
  }
  const auto text = [=, last = c.vocab - 1](uint64_t seed) {
    // One from each stretch of the vocabulary.
    const int64_t stretch = DivideUp(end - kFirstVocabularyToken, length - 1);
    Text ids = ShuffledText({0, length}, length)(seed);
    Random within(seed, "ids");
    for (int32_t& id : ids)
      id = static_cast<int32_t>(
          id == length - 1 ? last
                           : fed(kFirstVocabularyToken + id * stretch + within.Below(stretch)));
    return ids;
  };
  Probe probe = CountsProbe("stream", "the whole vocabulary", kHead, group, text, 0, 6);
  probe.needs = 0;
  return probe;
}

}  // namespace lockstep
