#include "suites/probes/draft_probe.h"

#include <algorithm>

#include "harness/cases/comparison.h"
#include "suites/probes/engram.h"
#include "suites/probes/expected_logits.h"
#include "suites/probes/experts.h"
#include "suites/probes/laps.h"
#include "suites/probes/marks.h"

namespace lockstep {
namespace {

constexpr int64_t kDraftText = 480;

// The channels of a stage's rows, besides those that window rows have.
constexpr Range kTagChannels = {0, 6};
constexpr int64_t kLeadChannel = 13;
constexpr int64_t kNoiseChannel = 14;
constexpr Range kLeadMarkChannels = {16, 8};
constexpr float kContextEntry = 1.085F;  // Like kWindowEntry.
constexpr float kContextMarkGain = 8;

// Each token has one of 16 classes, and the Markov head lifts one of these tokens for each.
constexpr Range kGuesses = {1000, 16};
constexpr float kGuessLogit = 64;
constexpr double kConfidenceTolerance = 0.02;

// Some logits of each place, and what is wrong if they are.
struct DraftReadout {
  Readout readout;
  std::string cause;
  int64_t least_fed = 0;
  bool shows_context_marks = false;
};

class DraftWiring {
 public:
  DraftWiring(ProbeBuilder& builder, const MarkWiring& marks)
      : builder_(builder),
        c_(builder.config()),
        marks_(marks),
        noise_(builder.Inputs(1).first),
        context_constant_(builder.Inputs(1).first),
        context_marks_(builder.Inputs(kWindowMarkChannels.count)),
        context_tags_(builder.Inputs(kTagChannels.count)) {
    builder.SetToken(c_.draft.noise_token, {{marks.asks(), 1}, {noise_, 1}});
    WireTargets();
    for (int64_t s = 0; s < c_.draft.stages; ++s) WireRows(s);
    // In the order of the diagnosis: each relies only on those before it.
    for (const auto show :
         {&DraftWiring::ShowExperts, &DraftWiring::ShowLead, &DraftWiring::ShowContextMarks,
          &DraftWiring::ShowPlaces, &DraftWiring::ShowTags, &DraftWiring::ShowSink,
          &DraftWiring::ShowAngles}) {
      for (int64_t s = 0; s < c_.draft.stages; ++s) (this->*show)(s);
    }
    WireMarkovHead();
  }

  const std::vector<DraftReadout>& readouts() const { return readouts_; }

 private:
  int64_t Channel(int64_t i) const { return RowChannel(builder_, i); }

  DraftReadout& AddReadout(int64_t s, std::string shows, std::string cause, Range outputs,
                           double tolerance) {
    Readout readout = builder_.ReadoutOf(std::move(shows), outputs, tolerance, s);
    readout.least_allowed = 0.03;
    return readouts_.emplace_back(DraftReadout{std::move(readout), std::move(cause)});
  }

  Range Show(int64_t s, HeadRole role, Range channels, float gain, int64_t shift = 0) {
    const Range outputs = builder_.DraftOutputs(channels.count);
    for (int64_t i = 0; i < channels.count; ++i)
      builder_.Show(DraftStage(s), HeadOf(c_, role), Channel(channels[i + shift]), outputs[i],
                    gain);
    return outputs;
  }

  // Each layer writes a tag. A target's input has that of the layer before it, and not its own.
  void WireTargets() {
    const std::vector<int64_t>& targets = c_.draft.targets;
    const int64_t first = targets.front() - 1;
    const Range tags = builder_.Inputs(std::ssize(targets) + 1);
    for (int64_t i = 0; i < tags.count; ++i)
      builder_.Show(first + i, HeadOf(c_, HeadRole::kWindow), Channel(kWindowConstant), tags[i], 1);
    for (int64_t i = 0; i < kTagChannels.count; ++i)
      builder_.ReadTarget(context_tags_[i], i / 2, tags[i / 2 + i % 2]);
    builder_.ReadTarget(context_constant_, 0, marks_.constant());
    for (int64_t i = 0; i < context_marks_.count; ++i)
      builder_.ReadTarget(context_marks_[i], i % std::ssize(targets), marks_.window_marks()[i]);
    // One tag goes into the first copy alone, stays there, and is not read. Only the mean has it
    // at a quarter.
    SetMixing(targets.front(), "hc_attn_base", 1, {1, -1, -1, -1});
    SetMixing(targets.front(), "hc_ffn_base", 0, {-1, 1, 1, -1});
    for (int64_t copy = 0; copy < c_.copies; ++copy)
      builder_.design().Set(targets.front(), "hc_ffn_base", 0, (2 + copy) * c_.copies + copy, 30);
  }

  // Sets the reading weights (part 0) or the writing weights (1) to their least, middle or most.
  void SetMixing(int64_t layer, const char* tensor, int64_t part,
                 const std::array<float, 4>& levels) {
    for (int64_t copy = 0; copy < c_.copies; ++copy)
      builder_.design().Set(layer, tensor, 0, part * c_.copies + copy, 20 * levels[copy]);
  }

  // One head averages all rows, one points back, one attends to the lead, and one has a sink.
  void WireRows(int64_t s) {
    const int64_t n = DraftStage(s);
    builder_.ContextRow(n, Channel(kWindowConstant), context_constant_);
    builder_.WindowRow(n, Channel(kLeadChannel), marks_.constant());
    builder_.WindowRow(n, Channel(kNoiseChannel), noise_);
    for (int64_t i = 0; i < context_marks_.count; ++i) {
      builder_.ContextRow(n, Channel(kWindowMarkChannels[i + s]), context_marks_[i]);
      builder_.WindowRow(n, Channel(kLeadMarkChannels[i]), marks_.window_marks()[i]);
    }
    for (int64_t i = 0; i < kTagChannels.count; ++i)
      builder_.ContextRow(n, Channel(kTagChannels[i]), context_tags_[i]);
    for (int64_t i = 0; i < kShownPairs; ++i) {
      const int64_t channel = builder_.PairChannel(ShownPair(c_, i), c_.head_dim);
      builder_.ContextRow(n, channel, context_constant_);
      builder_.WindowRow(n, channel, marks_.constant());
    }
    const int64_t query = 0;
    builder_.FillQueryChannel(n, query, {{marks_.asks(), 1}});
    PointBack(builder_, n, HeadOf(c_, HeadRole::kPointer), query, kPointerDistance, kContextEntry);
    builder_.Score(n, HeadOf(c_, HeadRole::kCompressed), Channel(kLeadChannel), query,
                   30 / (kWindowEntry * kNormedLength));
    for (const HeadRole role : kHeadRoles)
      builder_.design().Set(n, "attn.attn_sink", 0, HeadOf(c_, role),
                            role == HeadRole::kSink ? 5 : -20);
  }

  // The last stage writes unequally into the copies, and they are read unequally.
  void ShowExperts(int64_t s) {
    const int64_t n = DraftStage(s);
    const Range outputs = builder_.DraftOutputs(c_.draft.experts + 1);
    for (int64_t e = 0; e < outputs.count; ++e) {
      const bool shared = e == c_.draft.experts;
      const std::string expert = shared ? "ffn.shared_experts." : fmt::format("ffn.experts.{}.", e);
      builder_.Read(n, expert + "w1.weight", 0, marks_.asks(), 2);
      builder_.Read(n, expert + "w3.weight", 0, marks_.asks(), 1);
      builder_.Write(n, expert + "w2.weight", outputs[e], 0, shared ? 0.5F : 1);
      if (shared) continue;
      builder_.Read(n, "ffn.gate.weight", e, marks_.asks(), static_cast<float>(e) / 4);
      builder_.design().Set(n, "ffn.gate.bias", 0, e,
                            static_cast<float>(3 * (e + s) % c_.draft.experts));
    }
    if (s == c_.draft.stages - 1) {
      SetMixing(n, "hc_ffn_base", 0, {1, 0, 0, -1});
      SetMixing(n, "hc_ffn_base", 1, {1, 0, 0, -1});
    }
    AddReadout(
        s, "the experts' outputs at a place",
        "the experts, their routing or the reading of the stream are wrong at a draft's places",
        outputs, 0.16);
  }

  void ShowLead(int64_t s) {
    AddReadout(s, "the lead's row",
               "a draft's places do not see the lead's row, or the first place holds another token",
               Show(s, HeadRole::kCompressed, kLeadMarkChannels, 1), 0.3);
  }

  void ShowContextMarks(int64_t s) {
    AddReadout(s, "the context rows in view", "a draft sees wrong context rows",
               Show(s, HeadRole::kWindow, kWindowMarkChannels, kContextMarkGain, s), 0.4)
        .shows_context_marks = true;
  }

  void ShowPlaces(int64_t s) {
    AddReadout(s, "the places in view",
               "a draft's places do not see each other's rows, later ones too, or do not hold the "
               "noise token",
               Show(s, HeadRole::kWindow, {kNoiseChannel, 1}, 4), 0.15);
  }

  void ShowTags(int64_t s) {
    AddReadout(
        s, "what the context rows are made from",
        "the context rows are not made from the mean of the copies that enter each target layer",
        Show(s, HeadRole::kWindow, kTagChannels, 1), 0.22);
  }

  void ShowSink(int64_t s) {
    AddReadout(s, "attention beside a sink", "the attention sinks of the draft head are wrong",
               Show(s, HeadRole::kSink, {kWindowConstant, 1}, 4), 0.2);
  }

  void ShowAngles(int64_t s) {
    const Range angles = builder_.DraftOutputs(2 * kShownPairs);
    for (int64_t i = 0; i < angles.count; ++i)
      builder_.Show(DraftStage(s), HeadOf(c_, HeadRole::kCompressed),
                    builder_.PairChannel(ShownPair(c_, i / 2), c_.head_dim) + i % 2, angles[i], 1);
    AddReadout(s, "the angle from a place to the lead",
               "a draft's places are rotated (RoPE) by wrong angles", angles, 0.25);
    AddReadout(
        s, "the context row that a rotated query finds",
        "a draft's places and the context rows are rotated (RoPE) by wrong angles to each other",
        Show(s, HeadRole::kPointer, kWindowMarkChannels, 1, s), 0.45)
        .least_fed = kPointerDistance;
  }

  void WireMarkovHead() {
    const int64_t last = DraftStage(c_.draft.stages - 1);
    Design& design = builder_.design();
    for (int64_t token = 0; token < c_.vocab; ++token) {
      const int64_t kind = kGuesses.Holds(token) ? token - kGuesses.first
                                                 : Random(token, "class").Below(kGuesses.count);
      design.Set(last, "markov_head.embed.weight", token, kind, 1);
    }
    for (int64_t kind = 0; kind < kGuesses.count; ++kind) {
      design.Set(last, "markov_head.head.weight", kGuesses[5 * kind + 3], kind, kGuessLogit);
      design.Set(last, "confidence_head.proj.weight", 0, c_.hidden + kind,
                 static_cast<float>(kind - 8) / 4);
    }
    design.Set(last, "confidence_head.proj.weight", 0, builder_.Column(noise_),
               0.75F / kStreamUnit);
    design.Set(last, "confidence_head.proj.weight", 0, builder_.Column(marks_.asks()),
               -0.375F / kStreamUnit);
    readouts_.push_back(
        {{.shows = "the Markov term",
          .first = kGuesses.first,
          .count = kGuesses.count,
          .tolerance = 0.05},
         "the Markov term of a draft is wrong, or does not follow the guess before its place"});
  }

  ProbeBuilder& builder_;
  const Config& c_;
  const MarkWiring& marks_;
  int64_t noise_, context_constant_;
  Range context_marks_, context_tags_;
  std::vector<DraftReadout> readouts_;
};

class DraftComparison {
 public:
  DraftComparison(const Config& config, MarkTokens marks, std::vector<DraftReadout> readouts)
      : window_(config.window),
        vocab_(config.vocab),
        places_(config.draft.places),
        marks_(std::move(marks)),
        readouts_(std::move(readouts)) {}

  double operator()(const ReturnedDraft& got, const Draft& expected, Finding& finding) const {
    double worst = 0;
    // True if this is the first value that is wrong.
    const auto note = [&](double value, double right, double allowed, const Location& location) {
      const double nearness = std::isfinite(value) ? std::abs(value - right) / allowed : HUGE_VAL;
      const bool first = worst <= 1 && nearness > 1;
      worst = std::max(worst, std::min(nearness, 1e9));
      if (!first) return false;
      finding.mismatch.location = location;
      finding.mismatch.location.got = fmt::format("{:.4g}", value);
      finding.mismatch.location.expected = fmt::format("{:.4g}", right);
      return true;
    };
    for (const DraftReadout& shown : readouts_) {
      const Readout& readout = shown.readout;
      for (int64_t place = 0; place < places_ && got.fed >= shown.least_fed; ++place) {
        const std::vector<float> values = Read(got.draft, readout, place);
        const std::vector<float> right = Read(expected, readout, place);
        const double allowed =
            std::max(readout.tolerance * SizeOf(readout.rule, right), readout.least_allowed);
        for (int64_t i = 0; i < readout.count; ++i) {
          if (!note(values[i], right[i], allowed,
                    {readout.shows, got.fed + place, -1, -1, readout.Logit(i)}))
            continue;
          finding.meaning = shown.shows_context_marks ? ExplainContextRows(got, values, shown.cause)
                                                      : shown.cause;
          if (readout.layer > 0)
            finding.meaning += fmt::format(", first in stage {}", readout.layer);
        }
      }
    }
    for (int64_t place = 0; place < places_; ++place) {
      if (note(got.draft.tokens[place], expected.tokens[place], 0.5,
               {"the draft's guess", got.fed + place}))
        finding.meaning = "a draft's guess is not the token with the top logit at its place";
      const double right = expected.confidence[place];
      if (!note(got.draft.confidence[place], right, kConfidenceTolerance,
                {"the draft's confidence", got.fed + place}))
        continue;
      const bool raw =
          std::abs(Sigmoid(got.draft.confidence[place]) - right) < kConfidenceTolerance;
      finding.meaning = raw ? "a draft's confidence has not been through the sigmoid"
                            : "a draft's confidence is wrong; it takes the place's stream without "
                              "a norm, and the Markov row of the token before its guess";
    }
    return worst;
  }

 private:
  std::vector<float> Read(const Draft& draft, const Readout& readout, int64_t place) const {
    const std::span row = std::span(draft.logits).subspan(place * vocab_, vocab_);
    std::vector<float> values(readout.count);
    for (int64_t i = 0; i < readout.count; ++i) values[i] = row[readout.Logit(i)] - row[0];
    return values;
  }

  // Tries a row less, a row more, and a place alone. A mark is a share of all rows in view.
  std::string ExplainContextRows(const ReturnedDraft& got, std::span<const float> values,
                                 const std::string& otherwise) const {
    if (SizeOf(Readout::Rule::kEach, values) < 0.03)
      return "a draft sees no context rows, or empty ones";
    const auto fits = [&](int64_t rows, int64_t places) {
      if (rows > got.fed) return false;
      std::vector<float> errors(values.begin(), values.end());
      const float unit = 2 * kContextMarkGain * kContextEntry / static_cast<float>(rows + places);
      for (const int32_t token : std::span(got.tokens).first(got.fed).last(rows))
        errors[Laps::Channel(marks_.WindowMark(token))] -=
            unit * Laps::Sign(marks_.WindowMark(token));
      return SizeOf(Readout::Rule::kEach, errors) < 0.3 * unit;
    };
    const int64_t right = std::min(window_, got.fed);
    if (fits(right - 1, places_))
      return "a draft lacks its oldest context row; it sees W of them, one more than a layer keeps";
    if (fits(right + 1, places_)) return "a draft sees one context row too many";
    if (fits(right, 1)) return "a draft's places do not see each other's rows, later ones too";
    return otherwise;
  }

  int64_t window_, vocab_, places_;
  MarkTokens marks_;
  std::vector<DraftReadout> readouts_;
};

}  // namespace

Json DraftHeadOfSkeleton() {
  return {{"num_nextn_predict_layers", 3},
          {"compress_ratios", {0, 0, 2, 2, 1, 1, 1, 0, 0, 0}},
          {"dspark_block_size", 5},
          {"dspark_target_layer_ids", {4, 5, 6}},
          {"dspark_n_routed_experts", kProbeExperts},
          {"dspark_num_experts_per_tok", 3}};
}

Probe DraftProbe(ProbeBuilder& builder) {
  const EngramWiring engram(builder);
  MarkWiring marks(builder, [](int64_t /*mark*/) { return TokenValues(); });
  const ReadoutGroup window = marks.Window();
  const DraftWiring wiring(builder, marks);
  return {.suite = "draft",
          .name = "the draft head",
          .mechanism = kDrafts,
          .needs = kEveryMechanism,
          .groups = {window, engram.columns()},
          .text = [tokens = marks.tokens()](
                      uint64_t seed) { return tokens.MakeText(seed, kDraftText, {}); },
          .length = kDraftText,
          .schedules = Schedules::kDrafts,
          .compare_draft = DraftComparison(builder.config(), marks.tokens(), wiring.readouts())};
}

}  // namespace lockstep
