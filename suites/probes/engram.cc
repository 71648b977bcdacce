#include "suites/probes/engram.h"

#include <algorithm>

#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

constexpr int64_t kTableConstant = 1;
constexpr float kShutArgument = -900;

double GateOf(double t) { return 1 / (1 + std::exp(-std::copysign(std::sqrt(std::abs(t)), t))); }

std::string ExplainColumns(const Evidence& evidence) {
  if (CommonGain(evidence.Wrong()) && evidence.Wrong().size() == evidence.all.size()) return "";
  std::set<int64_t> columns;
  bool at_start = true;
  bool at_block_start = true;
  for (const Observation* const observation : evidence.Wrong()) {
    columns.insert(observation->readout->item);
    for (const ObservedRow* const row : observation->WrongRows()) {
      at_start &= row->position < evidence.config.ngram - 1 && row->block_start == 0;
      at_block_start &= row->position - row->block_start < evidence.config.ngram - 1;
    }
  }
  const std::optional<double> gain = CommonGain(evidence.Wrong());
  const ObservedRow* const row = evidence.FirstWrong().second;
  if (row != nullptr && !gain && at_start)
    return "engram's n-grams at the start of a sequence hold other tokens than the pad token";
  if (row != nullptr && !gain && at_block_start)
    return "engram's history of the tokens before a feed is wrong";
  if (std::ssize(columns) == evidence.config.engram_columns() && !gain)
    return "engram reads wrong table rows" + LayersText(evidence);
  return fmt::format("what engram {} adds is {}{}", NumbersText("column", columns),
                     gain ? GainText(*gain) : "wrong", LayersText(evidence));
}

}  // namespace

void WireEngramValues(ProbeBuilder& builder, int64_t layer, Range outputs) {
  const Config& c = builder.config();
  const std::array channels = {c.engram_dim - 1, int64_t{0}};
  builder.design().Generate(InLayer(layer, "engram.embed.weight"),
                            [=](const Matrix& m, const Design::Put& put) {
                              Random random(layer, "engram table");
                              for (int64_t row = 0; row < m.rows; ++row) {
                                put(row, kTableConstant, 1);
                                // From 1/2 to 15/4, and exact in 8 bits.
                                for (const int64_t channel : channels) {
                                  const int64_t code = random.Below(48);
                                  put(row, channel, kE4m3[0x30 + code / 2 + code % 2 * 0x80]);
                                }
                              }
                            });
  const int64_t each = outputs.count / c.engram_columns();
  for (int64_t i = 0; i < outputs.count; ++i)
    builder.design().Set(layer, "engram.wkv.weight",
                         c.copies * c.hidden + builder.Column(outputs[i]),
                         i / each * c.engram_dim + channels[i % each], 2 * kStreamUnit);
}

void WireEngramGate(ProbeBuilder& builder, int64_t layer, int64_t copy,
                    const std::array<std::pair<int64_t, float>, 2>& columns) {
  Design& design = builder.design();
  // The key's size and sign, and how a weight is split between the two tensors, differ by copy.
  const float key = std::ldexp(copy % 2 == 0 ? 1.F : -1.F, static_cast<int>(copy));
  const float part = -key / 4;
  for (const auto& [column, weight] : columns) {
    design.Set(layer, "engram.wkv.weight", copy * builder.config().hidden + column, kTableConstant,
               key);
    design.Set(layer, "engram.q_weight", copy, column, part);
    design.Set(layer, "engram.k_weight", copy, column,
               std::copysign(std::sqrt(2.F), key) * weight / part);
  }
}

ReadoutGroup EngramColumns(const ProbeBuilder& builder, const std::vector<Range>& outputs) {
  const Config& c = builder.config();
  ReadoutGroup group{.subject = "what engram adds is", .explain = ExplainColumns};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t each = outputs[i].count / c.engram_columns();
    for (int64_t column = 0; column < c.engram_columns(); ++column) {
      Readout readout =
          builder.ReadoutOf(fmt::format("engram column {}", column),
                            {outputs[i][column * each], each}, 0.05, c.engram_layers[i]);
      readout.item = column;
      readout.gain_tolerance = kGainTolerance;
      readout.gain_rows = 8;
      group.readouts.push_back(readout);
    }
  }
  return group;
}

EngramWiring::EngramWiring(ProbeBuilder& builder)
    : builder_(builder),
      arguments_(builder.Inputs(builder.config().copies)),
      shut_(builder.Inputs(1)) {
  const Config& c = builder.config();
  for (const int64_t n : c.engram_layers) {
    WireEngramValues(builder, n, outputs_.emplace_back(builder.Outputs(2 * c.engram_columns())));
    for (int64_t copy = 0; copy < c.copies; ++copy)
      WireEngramGate(builder, n, copy,
                     {{{builder.Column(arguments_[copy]), 1 / kStreamUnit},
                       {builder.Column(shut_.first), kShutArgument / kStreamUnit}}});
  }
  columns_ = EngramColumns(builder, outputs_);
}

TokenValues EngramWiring::Shut() const { return {{shut_.first, 1}}; }

// One copy's gate is open at a time. At a negative argument it goes with an exponential, and so
// shows the argument's scale.
Probe EngramWiring::Gates() const {
  constexpr float kNearlyShut = -144;
  Random random(0, "engram gates");
  std::vector<float> arguments;
  const Range tokens = builder_.Tokens(32, [&](int64_t i) {
    arguments.push_back(i < 16 ? Uniform(random, -16, -9) : Uniform(random, -3, 6));
    TokenValues values;
    for (int64_t copy = 0; copy < arguments_.count; ++copy)
      values.emplace_back(arguments_[copy],
                          copy == i % arguments_.count ? arguments.back() : kNearlyShut);
    return values;
  });
  ReadoutGroup group{"engram's gate is"};
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const int64_t layer = builder_.config().engram_layers[i];
    group.readouts.push_back(builder_.ReadoutOf("engram's gated values", outputs_[i], 0.08, layer));
    Readout nearly_shut = group.readouts.back();
    nearly_shut.gain_tolerance = 0.025;
    nearly_shut.gain_rows = 2;
    nearly_shut.where = [tokens](const Text& text, int64_t p) { return text[p] < tokens[16]; };
    group.readouts.push_back(nearly_shut);
  }
  group.explain = [=](const Evidence& evidence) {
    const auto with = [&](std::string text, double (*gate)(double)) {
      return Hypothesis{std::move(text),
                        [&, gate](const Readout&, const ObservedRow& row, int64_t i) {
                          const double t = arguments[evidence.text[row.position] - tokens.first];
                          return row.expected[i] * (gate(t) + 3 * gate(kNearlyShut)) / GateOf(t);
                        }};
    };
    return OnlyExplanation({with("engram's gate takes no square root of its argument",
                                 [](double t) { return 1 / (1 + std::exp(-t)); }),
                            with("engram's gate loses the sign of its argument",
                                 [](double t) { return GateOf(std::abs(t)); })},
                           evidence);
  };
  return FormulaProbe("engram", "engram's gates", kEngram, kHead, tokens, {group});
}

}  // namespace lockstep
