#include "suites/probes/server_probes.h"

#include <algorithm>
#include <bit>

#include "suites/probes/laps.h"

namespace lockstep {
namespace {

constexpr int64_t kFirstStretch = 200;
constexpr int64_t kFirstPower = 512;
constexpr int64_t kLastPower = int64_t{1} << 19;
constexpr int64_t kBeforePower = 8;
constexpr int64_t kAfterPower = 24;
constexpr int64_t kLongestChunk = 8192;
// A text's tokens need copies of their own, so the seed chooses among only this many.
constexpr uint64_t kServerTexts = 2;

// Each copy carries its number, as three digits that are a channel and a sign each.
constexpr int64_t kDigits = 3;
constexpr int64_t kDigitBase = 12;
constexpr float kLogitPerDigit = 8;

constexpr int64_t kWrongGuessOneIn = 4;
constexpr float kConfidenceLogit = 4;  // So that a server verifies whole drafts.
constexpr int64_t kConcurrentReach = 2048;

// Small enough to leave the norm of a row as it is.
constexpr float kRelayWeight = 0.25F;
constexpr int64_t kFirstRelayed = 32;

// A shorter text is the start of a longer one, so the checkpoint does not depend on the context.
Text OriginalText(const MarkTokens& tokens, uint64_t number, int64_t length) {
  MarkLayout layout{.angles = {97, 88, 77, 70, 55, 40, 25, 9},
                    .markers = {90, 93, 84, 60, 45, 30, 12}};
  for (int64_t pair = 0; pair < kFirstStretch / 2; ++pair) layout.marked.insert(pair);
  for (int64_t power = kFirstPower / 2; power <= kLastPower; power *= 2) {
    for (int64_t pair = power / 2 - 3; pair < power / 2 + 7; ++pair) layout.marked.insert(pair);
  }
  return tokens.MakeText(number, length, layout);
}

// Gives each token of the stretches a copy, whose logit is the top one after the copy before it.
void WireSuccessors(ProbeBuilder& builder, MarkWiring& marks) {
  const std::vector<Range> stretches = ReplyStretches(kLastPower);
  Text originals;
  for (uint64_t number = 0; number < kServerTexts; ++number) {
    const Text text = OriginalText(marks.tokens(), number, kLastPower + kAfterPower);
    for (const Range& stretch : stretches)
      std::copy_n(text.begin() + stretch.first, stretch.count, std::back_inserter(originals));
  }
  const Range inputs = builder.Inputs(kDigits * kDigitBase / 2);
  const auto digits_of = [&](int64_t number) {
    TokenValues values;
    for (int64_t place = 0; place < kDigits; ++place, number /= kDigitBase) {
      const auto digit = static_cast<int32_t>(place * kDigitBase + number % kDigitBase);
      values.emplace_back(inputs[Laps::Channel(digit)], Laps::Sign(digit));
    }
    return values;
  };
  marks.AddCopies(std::move(originals), digits_of);
  const Range copies = marks.tokens().copies;
  for (int64_t i = 1; i < copies.count; ++i) {
    for (const auto& [input, sign] : digits_of(i - 1))
      builder.AddToLogit(copies[i], input, sign * kLogitPerDigit);
  }

  // The draft head's Markov term does the same, but now and then goes over to the other text. So
  // the tokens that a server rejects have other marks than those that stay.
  const int64_t last = DraftStage(builder.config().draft.stages - 1);
  Design& design = builder.design();
  Random random(0, "wrong guesses");
  for (int64_t i = 0; i < copies.count; ++i) {
    const bool wrong = random.Below(kWrongGuessOneIn) == 0;
    for (const auto& [input, sign] : digits_of(wrong ? (i + copies.count / 2) % copies.count : i))
      design.Set(last, "markov_head.embed.weight", copies[i], input - inputs.first, sign);
    for (const auto& [input, sign] : i > 0 ? digits_of(i - 1) : TokenValues())
      design.Set(last, "markov_head.head.weight", copies[i], input - inputs.first,
                 sign * kLogitPerDigit);
    design.Set(last, "markov_head.embed.weight", copies[i], inputs.count, 1);
  }
  design.Set(last, "confidence_head.proj.weight", 0, builder.config().hidden + inputs.count,
             kConfidenceLogit);
  builder.SetToken(builder.config().draft.noise_token, {});
}

TextMaker TextWithCopies(const MarkTokens& tokens, int64_t length) {
  return [=](uint64_t seed) {
    Text text = OriginalText(tokens, seed % kServerTexts, length);
    int64_t next = static_cast<int64_t>(seed % kServerTexts * tokens.copies.count / kServerTexts);
    for (const Range& stretch : ReplyStretches(kLastPower)) {
      for (int64_t i = 0; i < stretch.count && stretch[i] < length; ++i)
        text[stretch[i]] = static_cast<int32_t>(tokens.copies[next++]);
    }
    return text;
  };
}

// The last layer copies what earlier layers have shown into its window row, and a later query
// points back at that row.
class Relay {
 public:
  explicit Relay(ProbeBuilder& builder) : builder_(builder) {
    for (int64_t i = 0; i < builder.config().head_dim - builder.config().rope_dim; ++i)
      free_channels_.insert(i);
    for (int64_t i = 0; i < kRowChannels; ++i) free_channels_.erase(RowChannel(builder, i));
  }

  ReadoutGroup Of(const ReadoutGroup& shown) {
    const Config& c = builder_.config();
    const int64_t last = c.layer_count() - 1;
    ReadoutGroup group{fmt::format("for a query {} positions before the end of a prompt, {}",
                                   kPointerDistance, shown.subject)};
    for (Readout readout : shown.readouts) {
      if (readout.layer > 0 && !c.layers[readout.layer].is_kv_source) continue;
      const Range outputs = builder_.Outputs(readout.count);
      for (int64_t i = 0; i < readout.count; ++i) {
        const int64_t channel = free_channels_.extract(free_channels_.begin()).value();
        builder_.WindowRow(last, channel, readout.Logit(i) - builder_.LogitOf(0), kRelayWeight);
        builder_.Show(last, HeadOf(c, HeadRole::kPointer), channel, outputs[i],
                      1 / (kRelayWeight * kWindowEntry));
      }
      readout.first = builder_.LogitOf(outputs.first);
      readout.where = [](const Text& /*text*/, int64_t p) {
        return p >= kFirstRelayed + kPointerDistance;
      };
      group.readouts.push_back(std::move(readout));
    }
    return group;
  }

 private:
  ProbeBuilder& builder_;
  std::set<int64_t> free_channels_;
};

// The relay changes the last layer's rows a little, and far out only the replies are compared.
ReadoutGroup AroundReplies(ReadoutGroup group, int64_t last_layer) {
  std::erase_if(group.readouts, [&](const Readout& r) { return r.layer == last_layer; });
  for (Readout& readout : group.readouts) {
    readout.where = [where = readout.where](const Text& text, int64_t p) {
      const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(p + kBeforePower));
      return (p < kFirstPower || p < power + 4 * kAfterPower) && (!where || where(text, p));
    };
  }
  return group;
}

}  // namespace

std::vector<Range> ReplyStretches(int64_t context) {
  std::vector<Range> stretches = {{0, kFirstStretch}};
  for (int64_t power = kFirstPower; power <= std::min(context, kLastPower); power *= 2)
    stretches.push_back({power - kBeforePower, kBeforePower + kAfterPower});
  return stretches;
}

std::vector<Probe> ServerProbes(ProbeBuilder& builder, int64_t context) {
  const EngramWiring engram(builder);
  MarkWiring marks(builder, [](int64_t /*mark*/) { return TokenValues(); });
  WireSuccessors(builder, marks);
  std::vector groups = {marks.Window(),    marks.CompressedRows(), marks.Pointer(),
                        marks.RowAngles(), marks.Markers(),        engram.columns()};
  Relay relay(builder);
  std::vector relayed = {relay.Of(groups[0]), relay.Of(groups[1])};
  for (ReadoutGroup& group : groups)
    group = AroundReplies(std::move(group), builder.config().layer_count() - 1);

  const auto probe = [&](const char* suite, const char* name, std::vector<ReadoutGroup> shown,
                         int64_t reach, Schedules schedules) {
    const auto focus = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(context, reach)));
    const int64_t length = focus + 4 * kAfterPower;
    return Probe{.suite = suite,
                 .name = name,
                 .mechanism = kRows,
                 .needs = kEveryMechanism & ~kMixing,
                 .groups = std::move(shown),
                 .text = TextWithCopies(marks.tokens(), length),
                 .length = length,
                 .focus = focus,
                 .schedules = schedules};
  };
  return {probe("chunked", "queries inside a chunk", std::move(relayed), kLongestChunk,
                Schedules::kInsideChunks),
          probe("generate", "the decode steps of replies", groups, kLastPower, Schedules::kReplies),
          probe("batch", "concurrent replies", groups, kConcurrentReach,
                Schedules::kConcurrentReplies)};
}

}  // namespace lockstep
