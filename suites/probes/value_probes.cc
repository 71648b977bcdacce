#include <algorithm>

#include "suites/probes/attention.h"
#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

constexpr uint32_t kValueNeeds = kHead | kWriting | kAttention | kWindow;
constexpr float kCodeScore = 5;
constexpr float kValueScore = -0.25F;  // The scores come to about kTypicalScore.
constexpr double kTypicalScore = -3.8;
constexpr float kSinkHeadGain = 32;

// A quantiser whose scale is cut down to a power of two leaves 448 times one as the largest value.
bool LargestIsTopCode(const ObservedRow& row) {
  int exponent = 0;
  const float largest =
      std::abs(std::ranges::max(row.got, {}, [](float x) { return std::abs(x); }));
  return std::abs(std::frexp(largest, &exponent) - 0.875) < 0.02;
}

std::string ExplainValues(const Evidence& evidence) {
  const Observation& observation = *evidence.Wrong().front();
  int64_t top_codes = 0;
  double least = 2;
  double most = 0;
  for (const ObservedRow& row : observation.rows) {
    top_codes += LargestIsTopCode(row) ? 1 : 0;
    for (size_t i = 0; i < row.got.size(); ++i) {
      least = std::min<double>(least, row.got[i] / row.expected[i]);
      most = std::max<double>(most, row.got[i] / row.expected[i]);
    }
  }
  if (observation.rows.size() >= 16 && top_codes == std::ssize(observation.rows) && least > 0.4 &&
      most < 1.15)
    return fmt::format(
        "the scale of an 8-bit quantiser of attention's output (the input of wo_a or wo_b) is "
        "truncated to a power of two: values are {:.2f} to {:.2f} times as large as expected, and "
        "the largest is always 448 times a power of two{}",
        least, std::min(most, 1.0), LayersText(evidence));
  const ObservedRow& first = observation.rows.front();
  if (first.position == 0 && !first.wrong() &&
      2 * observation.WrongRows().size() > observation.rows.size() && !CommonGain(evidence.Wrong()))
    return "attention to a token's own row is right at position 0, and wrong later" +
           LayersText(evidence);
  return "";
}

// Beside a large sink, the output goes with the exponential of the scores.
std::string ExplainScores(const Evidence& evidence, std::string_view rows) {
  const double gain = evidence.Wrong().front()->Gain();
  const auto is_alike = [&](const Observation* o) { return std::abs(o->Gain() / gain - 1) < 0.3; };
  if (gain < 1e-3 || !std::ranges::all_of(evidence.Wrong(), is_alike)) return "";
  return fmt::format("attention scores of {} are about {} (the softmax scale, or the query's){}",
                     rows, GainText(1 + std::log(gain) / kTypicalScore), LayersText(evidence));
}

// The control is 1.5 times a channel less another that is 1.5 times as large. That is zero unless
// the two were rounded to 8 bits on their way into wo_a.
std::string RevisionOf(const Evidence& evidence) {
  const std::vector<ObservedRow>& rest = evidence.all[0].rows;
  const std::vector<ObservedRow>& whole = evidence.all[1].rows;
  if (rest.size() < 32) return "";
  double squares = 0;
  for (size_t i = 0; i < rest.size(); ++i) squares += std::pow(rest[i].got[0] / whole[i].got[0], 2);
  const double error = std::sqrt(squares / static_cast<double>(rest.size()));
  return error < 0.012 ? "original" : error > 0.025 && error < 0.1 ? "1017" : "";
}

}  // namespace

ValueProbes::ValueProbes(ProbeBuilder& builder, const std::function<TokenValues()>& more)
    : builder_(builder),
      code_(builder.Inputs(kCodeChannels.count)),
      window_(builder.Inputs(kValueChannels.count)),
      compressed_(builder.Inputs(kValueChannels.count)),
      query_(builder.Inputs(kValueChannels.count)),
      own_row_{"attention's output is"} {
  const Config& c = builder.config();
  const int64_t own_head = HeadOf(c, HeadRole::kWindow);
  const int64_t sink_head = HeadOf(c, HeadRole::kSink);
  for (int64_t i = 0; i < code_.count; ++i) {
    const int64_t query = builder.QueryChannel({{code_[i], 1}});
    for (const int64_t n : builder.Layers()) {
      builder.WindowRow(n, RowChannel(builder, kCodeChannels[i]), code_[i]);
      builder.Score(n, own_head, RowChannel(builder, kCodeChannels[i]), query, kCodeScore);
    }
  }
  std::vector<int64_t> queries;
  queries.reserve(query_.count);
  for (int64_t i = 0; i < query_.count; ++i)
    queries.push_back(builder.QueryChannel({{query_[i], 1}}));
  builder.StartFamily();
  for (const int64_t n : builder.Layers()) {
    const Range own = builder.SharedOutputs(kValueChannels.count);
    const Range beside = builder.SharedOutputs(kValueChannels.count);
    for (int64_t i = 0; i < kValueChannels.count; ++i) {
      const int64_t channel = RowChannel(builder, kValueChannels[i]);
      builder.WindowRow(n, channel, window_[i]);
      if (c.layers[n].is_kv_source) builder.CompressedRow(n, channel, compressed_[i]);
      builder.Score(n, sink_head, channel, queries[i], kValueScore);
      builder.Show(n, own_head, channel, own[i], 1);
      builder.Show(n, sink_head, channel, beside[i], kSinkHeadGain);
    }
    own_row_.readouts.push_back(builder.ReadoutOf("a token's own window row", own, 0.25, n));
    own_row_.readouts.back().gain_tolerance = kGainTolerance;
    beside_sink_.push_back(builder.ReadoutOf("the rows' sum beside a large sink", beside, 0, n));
  }
  Random random(0, "plain tokens");
  plain_ = builder.Tokens(c.window, [&](int64_t i) {
    TokenValues values = more();
    std::ranges::copy(OwnRow(random, i, 1), std::back_inserter(values));
    return values;
  });
}

TokenValues ValueProbes::OwnRow(Random& random, int64_t code, float size) const {
  TokenValues values;
  float squares = 0;
  for (int64_t i = 0; i < window_.count; ++i) {
    const float sign = random.Below(2) == 0 ? 1 : -1;
    const float value = sign * Uniform(random, 0.5F, 2);
    values.emplace_back(window_[i], value);
    squares += value * value;
  }
  // With rows of one length, no other code scores near a token's own.
  for (auto& [input, value] : values) value *= size * std::sqrt(21 / squares);
  for (int64_t i = 0; i < code_.count; ++i)
    values.emplace_back(code_[i], (code >> i & 1) == 0 ? size : -size);
  return values;
}

// The channels' means differ across an octave, so that their averages round differently.
TokenValues ValueProbes::Positive(Random& random, Range inputs, float size) const {
  TokenValues values;
  for (int64_t i = 0; i < inputs.count; ++i) {
    const float mean = 1 + static_cast<float>(i) / static_cast<float>(kValueChannels.count);
    values.emplace_back(inputs[i], size * mean * Uniform(random, 0.6F, 1.4F));
  }
  return values;
}

Probe ValueProbes::OnPlainTokens(Probe probe) const {
  probe.text = [one_window = ShuffledText(plain_, plain_.count),
                length = probe.length](uint64_t seed) {
    Text text = one_window(seed);
    for (size_t p = 0; std::ssize(text) < length; ++p) text.push_back(text[p]);
    return text;
  };
  return probe;
}

ReadoutGroup ValueProbes::BesideSink(std::string subject, bool compressed, double tolerance,
                                     double gain_tolerance) const {
  ReadoutGroup group{std::move(subject)};
  for (Readout readout : beside_sink_) {
    if (compressed && builder_.config().layers[readout.layer].ratio == 0) continue;
    readout.tolerance = tolerance;
    readout.gain_tolerance = gain_tolerance;
    readout.least_allowed = 1e-4;
    // Before that, the rounding of single rows counts.
    readout.where = [](const Text& /*text*/, int64_t position) { return position >= 32; };
    group.readouts.push_back(readout);
  }
  return group;
}

Probe ValueProbes::Values() const {
  ReadoutGroup group = own_row_;
  group.explain = ExplainValues;
  return OnPlainTokens(FormulaProbe("attention", "attention to one row", kAttention,
                                    kHead | kWriting, plain_, {group}));
}

Probe ValueProbes::Sink(bool beside_compressed_rows) {
  const Config& c = builder_.config();
  // The norm leaves these as they are, and 8 bits hold them exactly.
  const Range token = builder_.Tokens(1, [&](int64_t) {
    return TokenValues{
        {window_[0], 2}, {window_[1], 3}, {window_[2], 1}, {window_[3], 1}, {window_[4], 1}};
  });
  const auto channel = [&](int64_t i) { return RowChannel(builder_, kValueChannels[i]); };
  const auto while_filling = [window = c.window](const Text& /*text*/, int64_t position) {
    return position < window;
  };
  ReadoutGroup group{"the share that the attention sink leaves to the rows is"};
  for (const int64_t n : builder_.Layers()) {
    if ((c.layers[n].ratio > 0) != beside_compressed_rows) continue;
    for (const HeadRole role : kHeadRoles) {
      const Range output = builder_.SharedOutputs(1);
      builder_.Show(n, HeadOf(c, role), channel(0), output.first, 1);
      Readout readout = builder_.ReadoutOf(
          fmt::format("the rows' share in head {}", HeadOf(c, role)), output, 0.16, n);
      readout.item = static_cast<int64_t>(role);
      readout.least_allowed = 1e-4;
      // Without a sink the share hardly changes, so its rounding would not cancel.
      readout.gain_tolerance = role == HeadRole::kCompressed ? 0 : 0.02;
      readout.where = while_filling;
      group.readouts.push_back(readout);
    }
  }
  group.explain = [c](const Evidence& evidence) { return ExplainSink(evidence, c); };
  std::vector groups = {group};
  if (!beside_compressed_rows) {
    const Range rest = builder_.SharedOutputs(1);
    const int64_t head = HeadOf(c, HeadRole::kSink);
    builder_.Show(0, head, channel(0), rest.first, 1.5F * kSinkHeadGain);
    builder_.Show(0, head, channel(1), rest.first, -kSinkHeadGain);
    std::vector controls = {builder_.ReadoutOf("what Q8 leaves", rest, 1), beside_sink_[0]};
    controls[1].first += 1;
    for (Readout& control : controls) control.where = while_filling;
    groups.push_back(WithControls({.subject = "", .revision = RevisionOf}, controls));
  }
  Probe probe = FormulaProbe(
      "attention", beside_compressed_rows ? "the sink beside compressed rows" : "the sink",
      kSoftmax, kValueNeeds | (beside_compressed_rows ? kRows : 0U), token, groups);
  probe.focus = 40;
  return probe;
}

Probe ValueProbes::Scores(bool of_compressed_rows) {
  const std::string rows = of_compressed_rows ? "compressed rows" : "window rows";
  Random random(0, rows);
  const Range tokens = builder_.Tokens(64, [&](int64_t) {
    TokenValues values = Positive(random, of_compressed_rows ? compressed_ : window_);
    for (int64_t i = 0; i < query_.count; ++i)
      values.emplace_back(query_[i], Uniform(random, 0.6F, 1.4F));
    return values;
  });
  ReadoutGroup group =
      BesideSink("the weights of " + rows + " in the softmax are", of_compressed_rows, 0.4, 0.055);
  group.explain = [rows](const Evidence& evidence) { return ExplainScores(evidence, rows); };
  return FormulaProbe("attention", "the scores of " + rows, kSoftmax, kValueNeeds | kRows, tokens,
                      {group});
}

Probe ValueProbes::CompressedValues() {
  Random random(0, "compressed values");
  return FormulaProbe(
      "rows", "the values of compressed rows", kRows, kValueNeeds | kSoftmax,
      builder_.Tokens(128, [&](int64_t) { return Positive(random, compressed_); }),
      {BesideSink("the values of compressed rows are", true, 0.25, kGainTolerance)});
}

// In each channel one token of a pair has the gate, and the other a large value. What comes through
// goes with the exponential of the gate. A constant channel keeps the row's length.
Probe ValueProbes::Pooling() {
  const Config& c = builder_.config();
  const Range gated = builder_.Inputs(1);
  const Range constant = builder_.Inputs(1);
  const auto gate_of = [](int64_t i) {
    return (3 + static_cast<float>(i) / 8) * (i % 2 == 0 ? 1.F : -1.F);
  };
  for (const int64_t n : builder_.Layers(IsKvSource)) {
    builder_.CompressedRow(n, RowChannel(builder_, kRowConstant), constant.first);
    for (int64_t i = 0; i < kValueChannels.count && c.layers[n].ratio > 1; ++i)
      builder_.Read(n, "attn.compressor.wgate.weight", RowChannel(builder_, kValueChannels[i]),
                    gated.first, gate_of(i));
  }
  constexpr int64_t kOfEachKind = 32;
  Random random(0, "pooling");
  const Range tokens = builder_.Tokens(2 * kOfEachKind, [&](int64_t token) {
    const bool has_gate = token < kOfEachKind;
    TokenValues values = {{gated.first, has_gate ? 1 : 0}, {constant.first, 1}};
    for (int64_t i = has_gate ? 1 : 0; i < compressed_.count; i += 2) {
      const auto through = static_cast<float>(Exp(std::abs(double{gate_of(i)})));
      values.emplace_back(compressed_[i], through * Uniform(random, 0.06F, 0.12F));
    }
    return values;
  });
  ReadoutGroup group = BesideSink("what the gates of a pair let through into its compressed row is",
                                  true, 0.35, 0.05);
  std::erase_if(group.readouts, [&](const Readout& r) { return c.layers[r.layer].ratio != 2; });
  Probe probe = FormulaProbe("rows", "the gated average of a pair", kRows, kValueNeeds | kSoftmax,
                             tokens, {group});
  probe.length = 300;
  probe.focus = 41;
  probe.schedules = Schedules::kState;
  probe.text = [tokens, length = probe.length](uint64_t seed) {
    Random order(seed, "pairs");
    Text text;
    while (std::ssize(text) < length) {
      const int64_t first = order.Below(2);
      for (const int64_t kind : {first, 1 - first})
        text.push_back(static_cast<int32_t>(tokens[kind * kOfEachKind + order.Below(kOfEachKind)]));
    }
    return text;
  };
  return probe;
}

Probe ValueProbes::SmallValues() {
  constexpr float kSize = 0x1p-13F;
  Random random(0, "small values");
  const Range tokens = builder_.Tokens(32, [&](int64_t i) {
    TokenValues values = OwnRow(random, i, kSize);
    std::ranges::copy(Positive(random, compressed_, kSize), std::back_inserter(values));
    return values;
  });
  const std::string where = "where inputs are so small that the epsilon of a norm matters, ";
  ReadoutGroup own = {where + "attention's output is", own_row_.readouts};
  for (Readout& readout : own.readouts) readout.gain_tolerance = 0;
  return FormulaProbe("attention", "small inputs of the norms", kAttention,
                      kValueNeeds | kSoftmax | kRows, tokens,
                      {own, BesideSink(where + "compressed rows are", true, 0.3, 0)});
}

}  // namespace lockstep
