#include "suites/probes/marks.h"

#include <algorithm>

#include "model/rotation.h"
#include "suites/probes/laps.h"

namespace lockstep {
namespace {

constexpr float kDecisiveScore = 30;  // Beside it, the sink and the other kind of row vanish.
constexpr float kPointerScore = 16;   // From each pair that lines up.
constexpr float kSlowestPointingPair = 0.005F;  // A slower one hardly turns within a window.

constexpr double kMarkTolerance = 0.4;
constexpr double kClearCosine = 0.6;

// Channels of an index key.
constexpr int64_t kKeyConstant = 0;
constexpr int64_t kKeyPreferred = 1;

Readout MarkReadout(const ProbeBuilder& builder, std::string shows, Range outputs, double tolerance,
                    int64_t layer) {
  Readout readout = builder.ReadoutOf(std::move(shows), outputs, tolerance, layer);
  readout.reach = 4;
  readout.least_allowed = 4e-3;
  return readout;
}

}  // namespace

int64_t ShownPair(const Config& config, int64_t i) {
  return i * (config.rope_dim / 2) / kShownPairs;
}

void PointBack(ProbeBuilder& builder, int64_t layer, int64_t head, int64_t query, int64_t distance,
               float row_size) {
  const Config& c = builder.config();
  const std::vector<float> frequencies =
      lockstep::Frequencies(c, layer < DraftStage(0) && c.layers[layer].ratio > 0);
  for (int64_t i = 0; i < kShownPairs; ++i) {
    const float frequency = frequencies[ShownPair(c, i)];
    if (frequency < kSlowestPointingPair) continue;
    const Turn turn = TurnAt(distance, frequency);
    const int64_t channel = builder.PairChannel(ShownPair(c, i), c.head_dim);
    const float score = kPointerScore / (row_size * kNormedLength);
    builder.Score(layer, head, channel, query, score * turn.cos);
    builder.Score(layer, head, channel + 1, query, -score * turn.sin);
  }
}

Text MarkTokens::MakeText(uint64_t seed, int64_t length, const MarkLayout& layout) const {
  constexpr int64_t kHalf = kRowMarkChannels.count / 2;
  std::vector<int64_t> kinds(length + 1, kBlank);
  const auto place = [&](const std::vector<int64_t>& pairs, Range of) {
    for (int64_t i = 0; i < std::ssize(pairs); ++i) {
      if (2 * pairs[i] < length) kinds[2 * pairs[i]] = kinds[2 * pairs[i] + 1] = of[i];
    }
  };
  place(layout.angles, kAngles);
  place(layout.markers, kMarkers);
  std::array laps = {Laps(kHalf, Random(seed, "first")), Laps(kHalf, Random(seed, "second"))};
  for (const int64_t pair : layout.marked) {
    if (2 * pair >= length || kinds[2 * pair] != kBlank) continue;
    for (const int64_t half : {0, 1}) kinds[2 * pair + half] = 2 * kHalf * half + laps[half].Next();
  }
  Laps window(kWindowMarkChannels.count, Random(seed, "window"));
  Text text(length);
  for (int64_t p = 0; p < length; ++p)
    text[p] = static_cast<int32_t>(tokens[kinds[p] * kWindowMarks + window.Next()]);
  return text;
}

MarkWiring::MarkWiring(ProbeBuilder& builder, const std::function<TokenValues(int64_t)>& more,
                       bool negated)
    : builder_(builder),
      asks_(builder.Inputs(1)),
      window_constant_(builder.Inputs(1)),
      carriers_(builder.Inputs(1)),
      window_marks_(builder.Inputs(kWindowMarkChannels.count)),

      preferred_(builder.Inputs(1)),
      kinds_(builder.Inputs(kRowMarkChannels.count + kShownPairs + kCodeChannels.count)) {
  const Config& c = builder.config();
  const int64_t query = builder.QueryChannel({{asks_.first, 1}});
  for (const int64_t n : builder.Layers()) {
    for (size_t role = 0; role < kHeadRoles.size(); ++role)
      builder.design().Set(n, "attn.attn_sink", 0, HeadOf(c, kHeadRoles[role]), kSinks[role]);
    WireWindow(n, query);
    if (c.layers[n].is_kv_source) WireCompressor(n, negated && n == c.kv_sources.front());
    if (c.layers[n].is_index_source) WireIndexer(n, query);
  }
  tokens_.tokens = builder.Tokens(MarkTokens::kKinds * MarkTokens::kWindowMarks, [&](int64_t i) {
    const auto mark = static_cast<int32_t>(i % MarkTokens::kWindowMarks);
    const auto kind = static_cast<int32_t>(i / MarkTokens::kWindowMarks);
    TokenValues values = more(mark);
    std::ranges::copy(ValuesOf(mark, kind), std::back_inserter(values));
    return values;
  });
  builder.StartFamily();
}

TokenValues MarkWiring::ValuesOf(int32_t mark, int32_t kind) const {
  TokenValues values = {{asks_.first, 1},
                        {window_constant_.first, 1},
                        {carriers_.first, 1},
                        {window_marks_[Laps::Channel(mark)], Laps::Sign(mark)}};
  if (!MarkTokens::kMarkers.Holds(kind))
    values.emplace_back(preferred_.first, kind == MarkTokens::kBlank ? -1 : 1);
  if (kind < MarkTokens::kBlank) values.emplace_back(kinds_[Laps::Channel(kind)], Laps::Sign(kind));
  if (kind > MarkTokens::kBlank)
    values.emplace_back(kinds_[kRowMarkChannels.count + kind - MarkTokens::kAngles.first], 1);
  return values;
}

void MarkWiring::AddCopies(Text originals, const std::function<TokenValues(int64_t)>& more) {
  tokens_.copies = builder_.Tokens(std::ssize(originals), [&](int64_t i) {
    TokenValues values = ValuesOf(tokens_.WindowMark(originals[i]), tokens_.Kind(originals[i]));
    std::ranges::copy(more(i), std::back_inserter(values));
    return values;
  });
  tokens_.originals = std::make_shared<const Text>(std::move(originals));
}

// Each layer keeps its marks in another order, so that reading another layer's rows shows.
int64_t MarkWiring::WindowChannel(int64_t layer, int64_t i) const {
  return RowChannel(builder_, kWindowMarkChannels[i + layer]);
}

int64_t MarkWiring::MarkChannel(int64_t layer, int64_t i) const {
  return RowChannel(builder_, kRowMarkChannels[i + 3 * builder_.config().layers[layer].kv_source]);
}

void MarkWiring::WireWindow(int64_t n, int64_t query) {
  const Config& c = builder_.config();
  const int64_t constant = RowChannel(builder_, kWindowConstant);
  builder_.WindowRow(n, constant, window_constant_.first);
  for (int64_t i = 0; i < window_marks_.count; ++i)
    builder_.WindowRow(n, WindowChannel(n, i), window_marks_[i]);
  for (int64_t i = 0; i < kShownPairs; ++i)
    builder_.WindowRow(n, builder_.PairChannel(ShownPair(c, i), c.head_dim), carriers_.first);
  const float score = kDecisiveScore / (kWindowEntry * kNormedLength);
  builder_.Score(n, HeadOf(c, HeadRole::kWindow), constant, query, score);
  builder_.Score(n, HeadOf(c, HeadRole::kCompressed), constant, query, -score);
  PointBack(builder_, n, HeadOf(c, HeadRole::kPointer), query, kPointerDistance, kWindowEntry);
}

void MarkWiring::WireCompressor(int64_t n, bool negated) {
  const Config& c = builder_.config();
  const int64_t constant = RowChannel(builder_, kRowConstant);
  const int64_t preferred = RowChannel(builder_, kRowPreferred);
  builder_.CompressedRow(n, constant, carriers_.first);
  builder_.CompressedRow(n, preferred, preferred_.first);
  builder_.IndexKey(n, builder_.KeyChannel(kKeyConstant), constant);
  builder_.IndexKey(n, builder_.KeyChannel(kKeyPreferred), preferred);
  const auto weight = static_cast<float>(negated ? -c.layers[n].ratio : c.layers[n].ratio);
  int64_t kind = 0;
  for (int64_t i = 0; i < kRowMarkChannels.count; ++i)
    builder_.CompressedRow(n, MarkChannel(n, i), kinds_[kind++], weight);
  for (int64_t i = 0; i < kShownPairs; ++i)
    builder_.CompressedRow(n, builder_.PairChannel(ShownPair(c, i), c.head_dim), kinds_[kind++]);
  for (int64_t i = 0; i < kCodeChannels.count; ++i) {
    const int64_t channel = RowChannel(builder_, kCodeChannels[i]);
    builder_.CompressedRow(n, channel, kinds_[kind++]);
    builder_.IndexKey(n, builder_.PairChannel(ShownPair(c, i), c.index_dim), channel);
  }
}

// A preferred row scores only 1/64 above the blank ones, so selection must tell near scores apart.
void MarkWiring::WireIndexer(int64_t n, int64_t query) {
  const Config& c = builder_.config();
  builder_.IndexQuery(n, 0, builder_.KeyChannel(kKeyConstant), query, 1);
  for (int64_t i = 0; i < kCodeChannels.count; ++i)
    builder_.IndexQuery(n, 0, builder_.PairChannel(ShownPair(c, i), c.index_dim), query, 1);
  builder_.IndexQuery(n, 1, builder_.KeyChannel(kKeyPreferred), query, 1);
  builder_.IndexWeight(n, 0, asks_.first, 64);
  builder_.IndexWeight(n, 1, asks_.first, 1);
}

int64_t MarkWiring::MostSpecialPairs() const {
  const Config& c = builder_.config();
  return c.index_topk * c.layers.back().ratio / 2 - 4;
}

ReadoutGroup MarkWiring::Window() {
  ReadoutGroup group{"the window rows in view are"};
  for (const int64_t n : builder_.Layers()) {
    const Range outputs = builder_.SharedOutputs(window_marks_.count);
    for (int64_t i = 0; i < outputs.count; ++i)
      builder_.Show(n, HeadOf(builder_.config(), HeadRole::kWindow), WindowChannel(n, i),
                    outputs[i], kMarkGain);
    group.readouts.push_back(
        MarkReadout(builder_, "the window rows in view", outputs, kMarkTolerance, n));
  }
  group.explain = [marks = tokens_](const Evidence& e) { return ExplainWindow(e, marks); };
  return group;
}

ReadoutGroup MarkWiring::CompressedRows() {
  ReadoutGroup group{"the compressed rows in view are"};
  for (const int64_t n : builder_.Layers(HasCompressedRows)) {
    const Range outputs = builder_.SharedOutputs(kRowMarkChannels.count);
    for (int64_t i = 0; i < outputs.count; ++i)
      builder_.Show(n, HeadOf(builder_.config(), HeadRole::kCompressed), MarkChannel(n, i),
                    outputs[i], kMarkGain);
    group.readouts.push_back(
        MarkReadout(builder_, "the compressed rows in view", outputs, kMarkTolerance, n));
  }
  group.explain = [marks = tokens_](const Evidence& e) { return ExplainCompressedRows(e, marks); };
  return group;
}

ReadoutGroup MarkWiring::Pointer() {
  const Config& c = builder_.config();
  const int64_t head = HeadOf(c, HeadRole::kPointer);
  ReadoutGroup group{"the row that a rotated query finds, or its angle, is"};
  for (const int64_t n : builder_.Layers()) {
    if (n > 0 && !c.layers[n].is_kv_source) continue;
    const Range found = builder_.SharedOutputs(window_marks_.count);
    for (int64_t i = 0; i < found.count; ++i)
      builder_.Show(n, head, WindowChannel(n, i), found[i], 1);
    const Range angles = builder_.SharedOutputs(2 * kShownPairs);
    for (int64_t i = 0; i < angles.count; ++i)
      builder_.Show(n, head, builder_.PairChannel(ShownPair(c, i / 2), c.head_dim) + i % 2,
                    angles[i], 1);
    group.readouts.push_back(
        MarkReadout(builder_, "the row that a rotated query finds", found, 0.45, n));
    group.readouts.back().item = 0;
    group.readouts.push_back(
        MarkReadout(builder_, "the angle of attention's output", angles, 0.35, n));
  }
  for (Readout& readout : group.readouts)
    readout.where = [](const Text& /*text*/, int64_t p) { return p >= kPointerDistance; };
  group.explain = ExplainPointer;
  return group;
}

ReadoutGroup MarkWiring::RowAngles() {
  const Config& c = builder_.config();
  ReadoutGroup group{"the angles of compressed rows are"};
  for (const int64_t n : builder_.Layers(IsKvSource)) {
    const Range outputs = builder_.SharedOutputs(2 * kShownPairs);
    for (int64_t i = 0; i < outputs.count; ++i)
      builder_.Show(n, HeadOf(c, HeadRole::kCompressed),
                    builder_.PairChannel(ShownPair(c, i / 2), c.head_dim) + i % 2, outputs[i],
                    kMarkGain);
    group.readouts.push_back(
        MarkReadout(builder_, "the angles of compressed rows", outputs, 0.5, n));
  }
  group.explain = [](const Evidence& evidence) {
    return ExplainRotation(evidence, "compressed rows are rotated (RoPE) by a wrong angle");
  };
  return group;
}

ReadoutGroup MarkWiring::Markers() {
  const Config& c = builder_.config();
  ReadoutGroup group{"the picks that depend on the angles of index keys are"};
  for (const int64_t n : builder_.Layers(IsKvSource)) {
    // Other families light these channels of window rows.
    const Range outputs = builder_.Outputs(kCodeChannels.count);
    for (int64_t i = 0; i < outputs.count; ++i)
      builder_.Show(n, HeadOf(c, HeadRole::kCompressed), RowChannel(builder_, kCodeChannels[i]),
                    outputs[i], kMarkGain);
    Readout readout =
        MarkReadout(builder_, "the rows whose index keys line up with the query", outputs, 0.3, n);
    // It remembers where the latest text has its markers.
    readout.decided = [c, ratio = c.layers[n].ratio, marks = tokens_,
                       frequencies = lockstep::Frequencies(c, true),
                       places = std::vector<int64_t>(kCodeChannels.count)](
                          const Text& text, int64_t position, int64_t i) mutable {
      const auto is_marker = [&](int32_t token) {
        return marks.Kind(token) == MarkTokens::kMarkers[i];
      };
      int64_t& place = places[i];
      if (place >= std::ssize(text) || !is_marker(text[place]))
        place = std::ranges::find_if(text, is_marker) - text.begin();
      const int64_t surplus = (position + 1) / ratio - c.index_topk;
      if (surplus <= 0 || position < place) return true;
      const auto is_clear = [&](int64_t start) {
        return std::abs(TurnAt(position - start, frequencies[ShownPair(c, i)]).cos) > kClearCosine;
      };
      // With few rows to drop, it matters which marker scores lowest.
      return surplus > 2 * kCodeChannels.count && is_clear(place) &&
             (ratio == 2 || is_clear(place + 1));
    };
    group.readouts.push_back(readout);
  }
  group.explain = [](const Evidence& evidence) {
    return ExplainRotation(evidence,
                           "index queries or index keys are rotated (RoPE) by a wrong angle");
  };
  return group;
}

Probe MarkWiring::Frequencies() {
  constexpr int64_t kMostPairs = 32;
  constexpr int64_t kFirstShown = 32;  // Before that, slow pairs have turned less than 8 bits show.
  const Config& c = builder_.config();
  const int64_t pairs = std::min(c.rope_dim / 2, kMostPairs);
  const Range lit = builder_.Inputs(1);
  ReadoutGroup group{"the RoPE frequencies are"};
  for (const int64_t n : builder_.Layers()) {
    if (n > 0 && !c.layers[n].is_kv_source) continue;
    const std::vector<float> frequencies = lockstep::Frequencies(c, c.layers[n].ratio > 0);
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t pair = Spread(i, pairs, c.rope_dim / 2);
      const int64_t channel = builder_.PairChannel(pair, c.head_dim);
      const float slowness = 1 / (64 * frequencies[pair]);
      const Range output = builder_.Outputs(1);
      builder_.WindowRow(n, channel, lit.first);
      builder_.Show(n, HeadOf(c, HeadRole::kWindow), channel + 1, output.first,
                    std::clamp(kE8m0[EncodeE8m0Up(slowness)] / 2, 1.F, 256.F));
      const bool coarse = frequencies[pair] < 1e-5;
      Readout readout = builder_.ReadoutOf(fmt::format("the sine of rotated pair {}", pair), output,
                                           coarse ? 0.4 : 0.17, n);
      readout.reach = 4;
      readout.least_allowed = 1e-4;
      readout.item = pair;
      readout.gain_tolerance = slowness < 2 || coarse ? 0 : 0.02;
      readout.where = [window = c.window](const Text& /*text*/, int64_t position) {
        return position >= kFirstShown && position < window;
      };
      group.readouts.push_back(readout);
    }
  }
  group.explain = ExplainFrequencies;
  // Other channels fill the row up, so that its entries come to 1 or 1/2, which 8 bits hold
  // exactly.
  TokenValues first = {{lit.first, 1}};
  for (int64_t rest = (pairs <= 12 ? 16 : 64) - pairs, i = -1; rest > 0; ++i) {
    const auto root = static_cast<int64_t>(std::sqrt(rest));
    first.emplace_back(i < 0 ? window_constant_.first : window_marks_[i], root);
    rest -= root * root;
  }
  const Range tokens = builder_.Tokens(2, [&](int64_t i) {
    return i == 0 ? first : TokenValues{{asks_.first, 1}};
  });
  Probe probe = FormulaProbe("rope", "the frequencies", kRope,
                             kHead | kWriting | kAttention | kWindow | kSoftmax, tokens, {group});
  probe.focus = 2 * kFirstShown;
  probe.text = [tokens, length = probe.length](uint64_t /*seed*/) {
    Text text(length, static_cast<int32_t>(tokens[1]));
    text[0] = static_cast<int32_t>(tokens[0]);
    return text;
  };
  return probe;
}

Probe MarkWiring::LargeScores(ReadoutGroup window) {
  constexpr float kScore = 200;
  const Range sign = builder_.Inputs(1);
  const int64_t query = builder_.QueryChannel({{sign.first, 1}});
  const float entry = kNormedLength / std::sqrt(2.F);
  for (const int64_t n : builder_.Layers())
    builder_.Score(n, HeadOf(builder_.config(), HeadRole::kWindow),
                   RowChannel(builder_, kWindowConstant), query, kScore / (entry * kNormedLength));
  const Range tokens = builder_.Tokens(2 * window_marks_.count, [&](int64_t i) {
    return TokenValues{
        {sign.first, i % 3 == 0 ? -1 : 1}, {window_constant_.first, 1}, {window_marks_[i], 1}};
  });
  window.subject = "with scores of 200 and -200, beyond the range of exp, attention's output is";
  window.explain = nullptr;
  return FormulaProbe("attention", "scores beyond the range of exp", kSoftmax,
                      kHead | kWriting | kAttention | kWindow, tokens, {window});
}

}  // namespace lockstep
