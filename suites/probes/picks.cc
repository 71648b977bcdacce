// A few rows are markers, each with a logit of its own that is lit while the row is picked. All
// other rows are blank, score in the middle and look alike, so it never matters how a tie is
// broken.
#include "suites/probes/picks.h"

#include <algorithm>
#include <numeric>

#include "suites/probes/attention.h"
#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

// The kinds of row are the markers, then these.
constexpr int64_t kPickMarkers = 7;
constexpr int64_t kBlankKind = kPickMarkers;
constexpr int64_t kFillerKind = kPickMarkers + 1;  // Always scores high.
constexpr int64_t kPadKind = kPickMarkers + 2;     // Always scores 0.
constexpr int64_t kRowKinds = kPickMarkers + 3;
constexpr int64_t kFirstKeyChannel = 2;  // MarkWiring has those before.
constexpr int64_t kWanted = 3;
// Makes the dot products small, so that their clamp must be at 0 and not just near it.
constexpr float kQuerySize = 1.F / 64;
constexpr float kHighScore = 1;
constexpr float kBlankScore = 0.5F;
constexpr float kLowScore = 0.125F;

// A token is a kind of row and a wish. Every third wish has all its scores below zero, and every
// third has tiny ones.
constexpr int64_t kWishes = 24;
enum class Scores { kPlain, kNegative, kTiny };

class PickWiring {
 public:
  explicit PickWiring(ProbeBuilder& builder)
      : builder_(builder),
        one_(builder.Inputs(1)),
        weight_(builder.Inputs(1)),
        offset_(builder.Inputs(1)),
        kinds_(builder.Inputs(kRowKinds)),
        wishes_(builder.Inputs(2 * kPickMarkers)) {
    const int64_t one = builder.QueryChannel({{one_.first, 1}});
    std::vector<int64_t> wishes;
    wishes.reserve(wishes_.count);
    for (int64_t i = 0; i < wishes_.count; ++i)
      wishes.push_back(builder.QueryChannel({{wishes_[i], 1}}));
    for (const int64_t n : builder.Layers(IsIndexSource)) {
      if (builder.config().layers[n].is_kv_source) WireSource(n);
      builder.config().layers[n].uses_candidates ? WantEveryMarker(n, one)
                                                 : WantWishes(n, one, wishes);
    }
    Random random(0, "wishes");
    tokens_ = builder.Tokens(kRowKinds * kWishes, [&](int64_t i) { return Wish(random, i); });
  }

  // With the markers, and with the blank rows too if `blanks`.
  ReadoutGroup Show(std::string subject, const std::vector<int64_t>& layers, bool blanks) {
    const Config& c = builder_.config();
    ReadoutGroup group{std::move(subject)};
    for (const int64_t n : layers) {
      const Range outputs = builder_.Outputs(kPickMarkers + (blanks ? 1 : 0));
      for (int64_t kind = 0; kind < outputs.count; ++kind)
        builder_.Show(n, HeadOf(c, HeadRole::kCompressed), ChannelOf(n, kind), outputs[kind], 16);
      group.readouts.push_back(builder_.ReadoutOf("the rows that are picked", outputs, 0.4, n));
      group.readouts.back().reach = 4;
      group.readouts.back().least_allowed = 4e-3;
    }
    return group;
  }

  // `kinds` has an entry for each row. Tokens get their wishes at random.
  static Text TextOf(Range tokens, const std::vector<int64_t>& kinds, int64_t ratio,
                     Random& random) {
    Text text;
    for (int64_t p = 0; p < std::ssize(kinds) * ratio; ++p)
      text.push_back(
          static_cast<int32_t>(tokens[kinds[p / ratio] + kRowKinds * random.Below(kWishes)]));
    return text;
  }
  static Scores ScoresOf(int64_t token) { return static_cast<Scores>(token / kRowKinds % 3); }

  Range tokens() const { return tokens_; }

 private:
  // Each kv source has its markers in another order, in its rows and again in its keys.
  int64_t Moved(int64_t layer, int64_t kind, int64_t times) const {
    const int64_t source = builder_.config().layers[layer].kv_source;
    return kind < kPickMarkers ? (kind + times * source) % kPickMarkers : kind;
  }
  int64_t ChannelOf(int64_t layer, int64_t kind) const {
    return RowChannel(builder_, kValueChannels[Moved(layer, kind, 1)]);
  }
  int64_t KeyChannelOf(int64_t layer, int64_t kind) const {
    return builder_.KeyChannel(kFirstKeyChannel + Moved(layer, kind, 2));
  }

  void WireSource(int64_t n) {
    for (int64_t kind = 0; kind < kRowKinds; ++kind) {
      // A filler's key comes from a rotated channel, and goes wrong if it is made after the
      // rotation.
      const int64_t channel = kind == kFillerKind
                                  ? builder_.PairChannel(0, builder_.config().head_dim)
                                  : ChannelOf(n, kind);
      builder_.CompressedRow(n, channel, kinds_[kind]);
      // Only the norm of the keys brings a blank's down to size.
      builder_.IndexKey(n, KeyChannelOf(n, kind), channel, kind == kBlankKind ? 8 : 1);
    }
  }

  // One head speaks for each marker and one against it. A third lowers all scores alike.
  void WantWishes(int64_t n, int64_t one, const std::vector<int64_t>& wishes) {
    const int64_t last = builder_.config().index_heads - 1;
    const std::array<int64_t, 3> heads = {last, last / 2, last - 1};
    for (int64_t i = 0; i < std::ssize(wishes); ++i)
      builder_.IndexQuery(n, heads[i / kPickMarkers], KeyChannelOf(n, i % kPickMarkers), wishes[i],
                          kQuerySize);
    builder_.IndexQuery(n, heads[0], KeyChannelOf(n, kBlankKind), one, kQuerySize * kBlankScore);
    builder_.IndexQuery(n, heads[0], KeyChannelOf(n, kFillerKind), one, kQuerySize * kHighScore);
    for (int64_t kind = 0; kind < kRowKinds; ++kind)
      builder_.IndexQuery(n, heads[2], KeyChannelOf(n, kind), one, kQuerySize);
    builder_.IndexWeight(n, heads[0], weight_.first, 1);
    builder_.IndexWeight(n, heads[1], weight_.first, -1);
    builder_.IndexWeight(n, heads[2], offset_.first, -2);
  }

  void WantEveryMarker(int64_t n, int64_t one) {
    const int64_t head = builder_.config().index_heads - 1;
    for (int64_t i = 0; i < kPickMarkers; ++i)
      builder_.IndexQuery(n, head, KeyChannelOf(n, i), one, kHighScore);
    builder_.IndexWeight(n, head, weight_.first, 1);
  }

  // Just kWanted markers come out high, unless a sign or the clamp at 0 is lost.
  TokenValues Wish(Random& random, int64_t token) const {
    const Scores scores = ScoresOf(token);
    TokenValues values = {{one_.first, 1},
                          {weight_.first, scores == Scores::kTiny ? 0x1p-14F : 1},
                          {offset_.first, scores == Scores::kNegative ? 1 : 0},
                          {kinds_[token % kRowKinds], 1}};
    std::array<int64_t, kPickMarkers> order{};
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 0; i < kPickMarkers; ++i) {
      std::swap(order[i], order[random.Between(i, kPickMarkers - 1)]);
      values.emplace_back(wishes_[order[i]], i <= kWanted ? kHighScore : kLowScore);
      values.emplace_back(wishes_[kPickMarkers + order[i]], i == kWanted       ? kHighScore
                                                            : i == kWanted + 1 ? -kHighScore
                                                                               : 0);
    }
    return values;
  }

  ProbeBuilder& builder_;
  Range one_, weight_, offset_, kinds_, wishes_, tokens_;
};

std::string ExplainPicks(const Evidence& evidence, Range tokens, const std::string& cause) {
  if (std::string reused = ExplainReusedPicks(evidence); !reused.empty()) return reused;
  const std::vector<const ObservedRow*> rows = evidence.FirstWrong().first->WrongRows();
  std::set<Scores> kinds;
  std::set<std::pair<int64_t, int64_t>> errors;  // Of each row: how many are missing, and too many.
  for (const ObservedRow* const row : rows) {
    kinds.insert(PickWiring::ScoresOf(evidence.text[row->position] - tokens.first));
    std::pair<int64_t, int64_t> counts;
    for (int64_t i = 0; i < std::ssize(row->got); ++i) {
      if (std::abs(row->Excess(i)) > 1) ++(row->Excess(i) < 0 ? counts.first : counts.second);
    }
    errors.insert(counts);
  }
  const bool many = rows.size() >= 8;
  std::string text = cause;
  if (many && kinds == std::set{Scores::kNegative}) text += ", where all index scores are negative";
  if (many && kinds == std::set{Scores::kTiny}) text += ", where index scores are about 1e-6";
  if (many && errors.size() == 1 && errors.begin()->first + errors.begin()->second == 1)
    text += errors.begin()->first == 1 ? ", with one too few" : ", with one too many";
  return text + LayersText(evidence);
}

Probe WithPickText(Probe probe, Range tokens, const std::string& cause) {
  probe.mechanism = kPicks;
  probe.needs = kHead | kWriting | kAttention | kRows;
  probe.length = probe.focus + 520;
  probe.schedules = Schedules::kState;
  probe.groups.front().explain = [=](const Evidence& e) { return ExplainPicks(e, tokens, cause); };
  return probe;
}

// Fillers take all picks but kWanted, so one pick more or less shows too.
Probe PicksProbe(const Config& c, PickWiring& wiring, int64_t ratio) {
  std::vector<int64_t> layers;
  for (int64_t n = 0; n < c.layer_count() && !c.layers[n].uses_candidates; ++n) {
    if (c.layers[n].ratio == ratio) layers.push_back(n);
  }
  const int64_t lead = 2 * c.index_topk + 100;
  Probe probe = WithPickText({.suite = "picks",
                              .name = fmt::format("the picks at ratio {}", ratio),
                              .groups = {wiring.Show("the picks are", layers, true)},
                              .focus = ratio * lead},
                             wiring.tokens(), "the indexer picks wrong compressed rows");
  probe.text = [=, picks = c.index_topk, tokens = wiring.tokens(),
                rows = probe.length / ratio](uint64_t seed) {
    Random random(seed, "picks");
    std::vector<int64_t> kinds(rows, kBlankKind);
    // The place of the fillers, and the markers' order, differ from one seed to the next.
    std::fill_n(kinds.begin() + picks + static_cast<int64_t>(seed % 5) * 9, picks - kWanted,
                kFillerKind);
    for (int64_t i = 0; i < kPickMarkers; ++i)
      kinds[lead + 2 * i + random.Below(2)] = static_cast<int64_t>((i + seed) % kPickMarkers);
    return PickWiring::TextOf(tokens, kinds, ratio, random);
  };
  return probe;
}

// The candidate source's wishes decide the blocks, and the next index source wants every marker.
Probe CandidatesProbe(const Config& c, PickWiring& wiring) {
  std::vector<int64_t> layers;
  for (int64_t n = 0; n < c.layer_count(); ++n) {
    if (c.layers[n].uses_candidates || !layers.empty()) layers.push_back(n);
  }
  const int64_t size = c.candidate_block_size;
  const int64_t blocks = c.candidate_blocks;
  const int64_t lead = 2 * blocks + 16;
  Probe probe = WithPickText(
      {.suite = "candidates",
       .name = "the candidate blocks",
       .groups = {wiring.Show("the picks within the candidate blocks are", layers, false)},
       .focus = lead * size},
      wiring.tokens(), "the candidate blocks are wrong, or a later indexer does not keep to them");
  probe.text = [=, tokens = wiring.tokens(), rows = probe.length](uint64_t seed) {
    Random random(seed, "candidates");
    std::vector<int64_t> kinds(rows, kBlankKind);
    // The newest block takes one place, and fillers all but kWanted of the others.
    for (int64_t i = 0; i < blocks - 1 - kWanted; ++i)
      kinds[(blocks + i) * size + random.Below(size)] = kFillerKind;
    std::fill_n(kinds.begin() + lead * size, kPickMarkers * size, kPadKind);
    // A block is the newest from its first row on.
    for (int64_t i = 0; i < kPickMarkers; ++i)
      kinds[(lead + i) * size + (i % 2 == 0 ? random.Below(size) : 0)] =
          static_cast<int64_t>((i + seed) % kPickMarkers);
    return PickWiring::TextOf(tokens, kinds, 1, random);
  };
  return probe;
}

}  // namespace

std::vector<Probe> PickProbes(ProbeBuilder& builder) {
  PickWiring wiring(builder);
  const Config& c = builder.config();
  return {PicksProbe(c, wiring, 2), PicksProbe(c, wiring, 1), CandidatesProbe(c, wiring)};
}

std::string ExplainReusedPicks(const Evidence& evidence) {
  std::set<int64_t> right;
  for (const Observation& observation : evidence.all) {
    if (!observation.wrong && observation.row_count > 0) right.insert(observation.readout->layer);
  }
  std::set<int64_t> sources;
  std::set<int64_t> wrong;
  for (const Observation* const observation : evidence.Wrong()) {
    int64_t source = observation->readout->layer;
    wrong.insert(source);
    while (!evidence.config.layers[source].is_index_source) --source;
    if (!right.contains(source)) return "";
    sources.insert(source);
  }
  return fmt::format(
      "the picks (top-k indices) of an index source do not reach the layers that reuse them: {} "
      "attend{} to other compressed rows than {} picked",
      NumbersText("layer", wrong), wrong.size() == 1 ? "s" : "", NumbersText("layer", sources));
}

}  // namespace lockstep
