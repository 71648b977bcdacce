// Every head and index head, and the window, the angles and the picks of every layer.
#include <algorithm>
#include <numeric>

#include "model/rotation.h"
#include "suites/probes/counts.h"
#include "suites/probes/evidence.h"
#include "suites/probes/laps.h"
#include "suites/probes/picks.h"

namespace lockstep {
namespace {

// The channels of a row that are not rotated.
constexpr int64_t kNarrowChannels = 16;
constexpr Range kLayerMarks = {0, 8};
constexpr Range kLayerMarkers = {8, 4};
constexpr int64_t kInEveryRow = 12;  // The scores of layers that are not selected come from it.
constexpr Range kHeadRow = {13, 3};

// The heads that show the state, in three groups.
constexpr int64_t kMarksHead = 0;
constexpr int64_t kAnglesHead = 9;
constexpr int64_t kPicksHead = 18;

class CountsAttention {
 public:
  CountsAttention(ProbeBuilder& builder, LayerSelection& selection)
      : builder_(builder),
        selection_(selection),
        config_(builder.config()),
        window_row_(builder.Inputs(1)) {
    const int64_t unselected = builder.QueryChannel({});
    for (const int64_t n : builder.Layers()) {
      // 1 less the test is 0 in the selected layer, and otherwise 1 or 2.
      TokenValues rest = selection.Test(n);
      for (auto& [input, weight] : rest) weight = weight < 0 ? 2 : -1;
      builder.FillQueryChannel(n, unselected, rest);
      builder.WindowRow(n, Channel(kInEveryRow), window_row_.first);
      for (int64_t head = 0; head < config_.heads; ++head) {
        builder.Score(n, head, Channel(kInEveryRow), unselected, -48);
        builder.design().Set(n, "attn.attn_sink", 0, head, 2 + Share(n, head, "sink") * 3);
      }
    }
  }

  // All rows are alike. Each head has a score and a sink of its own, and so a share of its own.
  Probe Heads() {
    const Range asks = builder_.Inputs(1);
    // With the selection's channel, the query has four equal entries, as the row has.
    const int64_t query = builder_.QueryChannel({{asks.first, 1}});
    for (int spare = 0; spare < 2; ++spare) builder_.QueryChannel({{asks.first, 1}});
    const Range outputs = selection_.outputs();
    for (const int64_t n : builder_.Layers()) {
      for (int64_t i = 0; i < kHeadRow.count; ++i)
        builder_.WindowRow(n, Channel(kHeadRow[i]), asks.first);
      for (int64_t head = 0; head < config_.heads; ++head) {
        builder_.Score(n, head, Channel(kHeadRow[0]), query, Share(n, head, "score") / 2 - 0.25F);
        builder_.Show(n, head, Channel(kHeadRow[0]), outputs[head], 1);
      }
    }
    const Range tokens = selection_.Tokens(1, [&](int64_t) {
      return TokenValues{{asks.first, 1}, {window_row_.first, 1}};
    });
    Readout all = builder_.ReadoutOf("the outputs of all heads", outputs, 0.2);
    all.gain_tolerance = 0.02;
    all.gain_rows = 1;
    ReadoutGroup group{"attention's output is", selection_.ByLayer(all, tokens)};
    for (int64_t head = 0; head < config_.heads; ++head) {
      Readout readout = builder_.ReadoutOf(fmt::format("head {}", head), {outputs[head], 1}, 0.17);
      readout.item = head;
      readout.gain_tolerance = kGainTolerance;
      readout.gain_rows = 80;
      group.readouts.push_back(readout);
    }
    group.explain = ExplainHeads;
    return CountsProbe("attention", "every head", kAttention, group, TextOf(tokens, 40, 80), 40, 8);
  }

  Probe Windows() {
    const Range marks = builder_.Inputs(kLayerMarks.count);
    const Range outputs = {selection_.outputs().first, marks.count};
    for (const int64_t n : builder_.Layers()) {
      // Each layer has the marks in an order of its own, and with signs of its own.
      for (int64_t i = 0; i < marks.count; ++i) {
        const int64_t channel = Channel(kLayerMarks[i + n]);
        const float sign = (n / marks.count >> i % 3 & 1) == 0 ? 1 : -1;
        builder_.WindowRow(n, channel, marks[i], sign);
        builder_.Show(n, kMarksHead, channel, outputs[i], 16 * sign);
      }
    }
    const Range tokens = selection_.Tokens(2 * marks.count, [&](int64_t variant) {
      const auto mark = static_cast<int32_t>(variant);
      return TokenValues{{marks[Laps::Channel(mark)], Laps::Sign(mark)}, {window_row_.first, 1}};
    });
    Readout readout = builder_.ReadoutOf("the window rows in view", outputs, 0.3);
    readout.least_allowed = 0.04;
    const int64_t layers = config_.layer_count();
    const int64_t focus = config_.window + 3;
    const auto text =
        [=, layer_text = TextOf({tokens.first, layers}, focus, focus + layers)](uint64_t seed) {
          Laps laps(marks.count, Random(seed, "layer marks"));
          Text with_marks = layer_text(seed);
          for (int32_t& token : with_marks) token += static_cast<int32_t>(layers * laps.Next());
          return with_marks;
        };
    Probe probe = CountsProbe("window", "the window of every layer", kWindow,
                              {"the window rows in view are", selection_.ByLayer(readout, tokens)},
                              text, focus, layers);
    probe.schedules = Schedules::kFewFeedsAndRestore;
    return probe;
  }

  // Only the row at position 0 is not zero.
  Probe Angles() {
    constexpr int64_t kPairs = 4;
    const Range lit = builder_.Inputs(1);
    const Range outputs = {selection_.outputs().first, 2 * kPairs};
    for (const int64_t n : builder_.Layers()) {
      for (int64_t i = 0; i < kPairs; ++i) {
        const int64_t channel = builder_.PairChannel(i * config_.rope_dim / 16, config_.head_dim);
        builder_.WindowRow(n, channel, lit.first);
        for (const int64_t half : {0, 1})
          builder_.Show(n, kAnglesHead, channel + half, outputs[2 * i + half], 16);
      }
    }
    const Range first = builder_.Tokens(1, [&](int64_t) {
      TokenValues values = selection_.Values(kNone);
      values.insert(values.end(), {{lit.first, 1}, {window_row_.first, 1}});
      return values;
    });
    const Range tokens = selection_.Tokens(1, [](int64_t) { return TokenValues(); });
    const auto text = [=, rest = TextOf(tokens, 16, 56)](uint64_t seed) {
      Text all = rest(seed);
      all[0] = static_cast<int32_t>(first.first);
      return all;
    };
    const Readout readout = builder_.ReadoutOf("the angles of the first row", outputs, 0.25);
    return CountsProbe("rope", "the angles of every layer", kRope,
                       {"the RoPE angles are", selection_.ByLayer(readout, tokens)}, text, 16, 4);
  }

  // A key has a constant, and a marker's also a channel of its own. First all index heads want
  // what the token wishes, then one head alone wants one marker.
  std::vector<Probe> Picks() {
    const Range row = builder_.Inputs(1);
    const Range markers = builder_.Inputs(kLayerMarkers.count);
    const Range wishes = builder_.Inputs(kLayerMarkers.count + 1);
    const Range outputs = {selection_.outputs().first, markers.count};
    WirePicks(row, markers, wishes, outputs);
    const Range rows = builder_.Tokens(markers.count + 1, [&](int64_t i) {
      TokenValues values = selection_.Values(kNone);
      values.emplace_back(row.first, 1);
      if (i < markers.count) values.emplace_back(markers[i], 1);
      return values;
    });
    const Range wishing = selection_.Tokens(markers.count, [&](int64_t i) {
      return TokenValues{{row.first, 1},
                         {wishes[markers.count], 1},
                         {wishes[i], 1},
                         {wishes[(i + 1) % markers.count], 1}};
    });
    const Range alone = selection_.Tokens(1, [&](int64_t) { return TokenValues{{row.first, 1}}; });
    // On either side of the markers there are more blank rows than are picked, so that no tie
    // between scores of zero picks a marker.
    const int64_t lead = 2 * config_.index_topk + 2;
    const int64_t focus = 2 * lead + 2 * markers.count + 1;
    const auto probe = [&](std::string name, std::string subject, Range tokens, int64_t steps,
                           std::function<std::string(const Evidence&)> explain) {
      const auto text =
          [=, rest = TextOf(tokens, focus, focus + config_.layer_count())](uint64_t seed) {
            Text all = rest(seed);
            std::fill_n(all.begin(), focus, rows[markers.count]);
            for (int64_t i = 0; i < 2 * markers.count; ++i)
              all[lead + i] =
                  static_cast<int32_t>(rows[static_cast<int64_t>((i / 2 + seed) % markers.count)]);
            return all;
          };
      const Readout readout = builder_.ReadoutOf("the markers that are picked", outputs, 0.3);
      return CountsProbe(
          "picks", std::move(name), kPicks,
          {std::move(subject), selection_.ByLayer(readout, tokens, config_.kv_sources.front()),
           std::move(explain)},
          text, focus, steps);
    };
    std::vector probes = {probe("the picks of every layer", "the compressed rows in view are",
                                wishing, config_.layer_count(), ExplainReusedPicks),
                          probe("every index head", "the picks of single index heads are", alone, 6,
                                ExplainIndexHeads)};
    probes.front().schedules = Schedules::kFewFeedsAndRestore;
    return probes;
  }

 private:
  static float Share(int64_t layer, int64_t head, std::string_view purpose) {
    Random random(layer << 16 | head, purpose);
    return Uniform(random, 0, 1);
  }

  static std::string ExplainHeads(const Evidence& evidence) {
    std::vector<const Observation*> heads = evidence.Wrong();
    std::erase_if(heads, [](const Observation* o) { return o->readout->item == kNone; });
    std::set<int64_t> numbers;
    for (const Observation* const head : heads) numbers.insert(head->readout->item);
    if (heads.empty() || std::ssize(heads) == evidence.config.heads) {
      std::vector<const Observation*> layers = evidence.Wrong();
      std::erase_if(layers, [](const Observation* o) { return o->readout->item != kNone; });
      const std::optional<double> gain = CommonGain(layers);
      return fmt::format("attention's output is {}{}", gain ? GainText(*gain) : "wrong",
                         LayersText(evidence));
    }
    const std::optional<double> gain = CommonGain(heads);
    const std::string name = "attention " + NumbersText("head", numbers);
    if (gain && GainText(*gain) == "zero")
      return name + (heads.size() == 1 ? " gives zeros" : " give zeros");
    return fmt::format("the output of {} is {}", name,
                       gain ? GainText(*gain) : "wrong" + LayersText(evidence));
  }

  static std::string ExplainIndexHeads(const Evidence& evidence) {
    std::set<int64_t> heads;
    for (const Observation* const observation : evidence.Wrong())
      heads.insert(observation->readout->layer % evidence.config.index_heads);
    return fmt::format("the indexer does not pick the rows that {} alone score{} highest",
                       NumbersText("index head", heads), heads.size() == 1 ? "s" : "");
  }

  int64_t Channel(int64_t i) const { return builder_.HeadChannel(i, kNarrowChannels); }

  TextMaker TextOf(Range tokens, int64_t focus, int64_t length) const {
    return selection_.TextOf(tokens, focus, length);
  }

  void WirePicks(Range row, Range markers, Range wishes, Range outputs) {
    std::vector<int64_t> wished;
    wished.reserve(wishes.count);
    std::vector<int64_t> low;
    for (int64_t i = 0; i < wishes.count; ++i)
      wished.push_back(builder_.QueryChannel({{wishes[i], 1}}));
    for (int64_t i = 0; i < selection_.low().count; ++i)
      low.push_back(builder_.QueryChannel({{selection_.low()[i], 1}}));
    int64_t index_sources = 0;
    for (const int64_t n : builder_.Layers()) {
      const LayerConfig& layer = config_.layers[n];
      if (layer.ratio == 0) continue;
      const auto row_channel = [&](int64_t i) {
        return Channel(kLayerMarkers[i + layer.kv_source]);
      };
      const auto key_channel = [&](int64_t i) {
        return builder_.KeyChannel(1 + markers.count * layer.kv_source / 2 + i % markers.count);
      };
      for (int64_t i = 0; i < markers.count; ++i)
        builder_.Show(n, kPicksHead, row_channel(i), outputs[i], 16);
      if (layer.is_kv_source) {
        builder_.CompressedRow(n, Channel(kInEveryRow), row.first);
        builder_.IndexKey(n, builder_.KeyChannel(0), Channel(kInEveryRow));
        for (int64_t i = 0; i < markers.count; ++i) {
          builder_.CompressedRow(n, row_channel(i), markers[i]);
          builder_.IndexKey(n, key_channel(i), row_channel(i));
        }
      }
      if (!layer.is_index_source) continue;
      ++index_sources;
      for (int64_t head = 0; head < config_.index_heads; ++head) {
        for (int64_t i = 0; i < markers.count; ++i)
          builder_.IndexQuery(n, head, key_channel(i + index_sources), wished[i], 1);
        builder_.IndexQuery(n, head, builder_.KeyChannel(0), wished.back(), 1);
        builder_.IndexWeight(n, head, wishes[markers.count], 1);
        // The token that selects layer m makes head m modulo their count the only one that scores.
        builder_.IndexQuery(n, head, key_channel(head / std::ssize(low)), low[head % low.size()],
                            0.5F);
        for (int64_t m = head; m < config_.layer_count(); m += config_.index_heads)
          builder_.IndexWeight(n, head, selection_.high()[m / std::ssize(low)], 1);
      }
    }
  }

  ProbeBuilder& builder_;
  LayerSelection& selection_;
  const Config& config_;
  Range window_row_;
};

}  // namespace

std::vector<Probe> EveryHeadAndLayerProbes(ProbeBuilder& builder, LayerSelection& selection) {
  CountsAttention attention(builder, selection);
  std::vector probes = {attention.Heads(), attention.Windows(), attention.Angles()};
  std::ranges::copy(attention.Picks(), std::back_inserter(probes));
  return probes;
}

}  // namespace lockstep
