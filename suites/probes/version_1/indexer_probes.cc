// A few rows are markers, each with a logit of its own that is lit while the row is picked. All
// other rows are blank, score in the middle and look alike, so it never matters how a tie is
// broken.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "model/random.h"
#include "model/rotation.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep::version_1 {
namespace {

// The kinds of row are the markers, then these. Each has its channel, in the embedding too.
constexpr int32_t kMarkers = 7;
constexpr int32_t kBlankRow = kMarkers;
constexpr int32_t kFillerRow = kMarkers + 1;  // Always scores high.
constexpr int32_t kPadRow = kMarkers + 2;     // Always scores 0.
constexpr int32_t kRowKinds = kMarkers + 3;
constexpr int32_t kWishes = kProbeVocab / kRowKinds;
constexpr int32_t kWanted = 3;
constexpr float kHighScore = 1;
constexpr float kBlankScore = 0.5F;
constexpr float kLowScore = 0.125F;

// A token is a kind of row and a wish: a score for each marker from two heads, of which the second
// counts against. Just kWanted markers come out high, unless a sign or the clamp at 0 is lost.
void EmbedWishes(Design& design) {
  Random random(0, "wishes");
  for (int32_t token = 0; token < kProbeVocab; ++token) {
    design.Set("embed.weight", token, 0, 1);
    design.Set("embed.weight", token, 1 + token % kRowKinds, 1);
    std::array<int32_t, kMarkers> order{};
    std::iota(order.begin(), order.end(), 0);
    for (int32_t i = 0; i < kMarkers; ++i) {
      std::swap(order[i], order[random.Between(i, kMarkers - 1)]);
      const float against = i == kWanted ? kHighScore : i == kWanted + 1 ? -kHighScore : 0;
      design.Set("embed.weight", token, 1 + kRowKinds + order[i],
                 i <= kWanted ? kHighScore : kLowScore);
      design.Set("embed.weight", token, 1 + kRowKinds + kMarkers + order[i], against);
    }
  }
}

// A row lights its kind's channel, with the markers moved on by `shift`; its key too, by twice
// that.
void MakeSource(Design& design, int64_t n, int32_t kinds, int32_t shift) {
  const auto moved = [&](int32_t kind) {
    return kind < kMarkers ? (kind + shift) % kMarkers : kind;
  };
  for (int32_t kind = 0; kind < kinds; ++kind) {
    // A filler's key comes from a rotated channel, and goes wrong if it is made after the rotation.
    const bool turned = kinds == kRowKinds && kind == kFillerRow;
    const int64_t channel =
        turned ? design.SomePairs(design.config().head_dim, true)[0].first : moved(kind);
    design.Set(n, "attn.compressor.wkv.weight", channel, 1 + kind, 1);
    if (kinds == kRowKinds)
      design.Set(n, "attn.indexer.wk.weight", turned ? kind : moved(moved(kind)), channel,
                 turned              ? -1.F
                 : kind == kBlankRow ? 8.F
                                     : 1.F);
  }
  design.NormToOne(n, "attn.compressor.norm", design.config().head_dim, 1);
  // Only this norm brings a blank's key down to size, and only its gain sets a filler's sign right.
  const float gain = InverseRoot<float>(design.config().index_dim);
  design.Fill(fmt::format("layers.{}.attn.indexer.k_norm.weight", n),
              [gain](int64_t, int64_t i) { return i == kFillerRow ? -gain : gain; });
}

// With the last head and one in the middle. Other probes use the first.
void AskForWishes(Design& design, int64_t n, int32_t shift) {
  const std::string wq_b = "attn.indexer.wq_b.weight";
  const int64_t width = design.config().index_dim;
  const std::array heads = {design.config().index_heads - 1, (design.config().index_heads - 1) / 2};
  for (int32_t i = 0; i < 2 * kMarkers; ++i) {
    design.Set(n, "attn.wq_a.weight", 1 + i, 1 + kRowKinds + i, 1);
    design.Set(n, wq_b, heads[i / kMarkers] * width + (i + shift) % kMarkers, 1 + i, 1);
  }
  design.Set(n, wq_b, heads[0] * width + kBlankRow, 0, kBlankScore);
  design.Set(n, wq_b, heads[0] * width + kFillerRow, 0, kHighScore);
  design.Set(n, "attn.indexer.weights_proj.weight", heads[0], 0, 1);
  design.Set(n, "attn.indexer.weights_proj.weight", heads[1], 0, -1);
}

// `kinds` has an entry for each row. Tokens get their wishes at random.
std::vector<int32_t> WishText(const std::vector<int32_t>& kinds, int64_t ratio, Random& random) {
  std::vector<int32_t> text;
  text.reserve(kinds.size() * ratio);
  for (int64_t p = 0; p < std::ssize(kinds) * ratio; ++p) {
    text.push_back(kinds[p / ratio] + kRowKinds * static_cast<int32_t>(random.Below(kWishes)));
  }
  return text;
}

std::function<std::string(const WrongReadout&)> NameMarkers(std::string cause) {
  return [cause = std::move(cause)](const WrongReadout& s) {
    const auto count = [&](double sign) {
      return std::ranges::count_if(s.excess,
                                   [&](double x) { return sign * x > s.readout.tolerance; });
    };
    return fmt::format("{}: of the rows that are watched, {} are missing and {} are too many",
                       cause, count(-1), count(1));
  };
}

}  // namespace

// Fillers take all picks but kWanted, so one pick more or less shows too.
Probe PicksProbe(const Config& model) {
  Probe probe{"picks", "picks of two kv sources",
              Design(model, {2, 2, 2, 2},
                     {{"kv_source_layer_ids", {0, 2}}, {"index_source_layer_ids", {0, 2, 3}}})};
  Design& design = probe.design;
  EmbedWishes(design);
  MakeSource(design, 0, kRowKinds, 0);
  MakeSource(design, 2, kRowKinds, 1);
  AskForWishes(design, 0, 0);
  AskForWishes(design, 2, 0);
  AskForWishes(design, 3, 3);
  const std::array shows = {"the picks of a kv source", "the picks that the next layer borrows",
                            "the picks of a second kv source",
                            "a later indexer's picks from that source"};
  for (int64_t n = 0; n < 4; ++n) {
    for (int64_t i = 0; i <= kBlankRow; ++i) design.Show(n, i, 8 * n + i);
    probe.readouts.push_back({shows[n], 8 * n, 8, Readout::Rule::kEach, 0.4});
  }
  design.SetLogitGain(16384);
  const int64_t picks = design.config().index_topk;
  const int64_t lead = 2 * picks + 100;
  probe.focus = 2 * lead;
  probe.length = probe.focus + 400;
  probe.text = [=, rows = probe.length / 2](uint64_t seed) {
    Random random(seed, "picks");
    std::vector<int32_t> kinds(rows, kBlankRow);
    // The place of the fillers, and the markers' order, differ from one seed to the next.
    std::fill_n(kinds.begin() + picks + static_cast<int64_t>(seed % 5) * 9, picks - kWanted,
                kFillerRow);
    for (int32_t i = 0; i < kMarkers; ++i)
      kinds[lead + i + random.Below(2) + i] = static_cast<int32_t>((i + seed) % kMarkers);
    return WishText(kinds, 2, random);
  };
  probe.explain = NameMarkers("the indexer picks wrong rows");
  return probe;
}

// The first layer's wishes decide the candidate blocks, and the second layer wants every marker.
Probe CandidatesProbe(const Config& model) {
  Probe probe{"candidates", "candidate blocks",
              Design(model, {1, 1},
                     {{"kv_source_layer_ids", {0}},
                      {"index_source_layer_ids", {0, 1}},
                      {"candidate_source_layer_id", 0}})};
  Design& design = probe.design;
  EmbedWishes(design);
  MakeSource(design, 0, kRowKinds, 0);
  AskForWishes(design, 0, 0);
  design.Set(1, "attn.indexer.weights_proj.weight", 0, 0, 1);
  for (int64_t i = 0; i < kMarkers; ++i) {
    design.Set(1, "attn.indexer.wq_b.weight", i, 0, kHighScore);
    design.Show(1, i, i);
  }
  design.SetLogitGain(16384);
  const int64_t size = design.config().candidate_block_size;
  const int64_t blocks = design.config().candidate_blocks;
  const int64_t lead = 2 * blocks + 16;
  probe.focus = lead * size;
  probe.length = probe.focus + 400;
  probe.readouts = {
      {"the markers within the candidate blocks", 0, kMarkers, Readout::Rule::kEach, 0.4}};
  probe.text = [=, rows = probe.length](uint64_t seed) {
    Random random(seed, "candidates");
    std::vector<int32_t> kinds(rows, kBlankRow);
    // The newest block takes one place, and fillers all but kWanted of the others.
    for (int64_t i = 0; i < blocks - 1 - kWanted; ++i)
      kinds[(blocks + i) * size + random.Below(size)] = kFillerRow;
    std::fill_n(kinds.begin() + lead * size, kMarkers * size, kPadRow);
    for (int32_t i = 0; i < kMarkers; ++i)
      kinds[(lead + i) * size + random.Below(size)] = static_cast<int32_t>((i + seed) % kMarkers);
    return WishText(kinds, 1, random);
  };
  probe.explain =
      NameMarkers("the candidate blocks are wrong, or a later indexer does not keep to them");
  return probe;
}

// A marker scores above the blanks while its key is turned less than a quarter from the query.
Probe IndexRotationProbe(const Config& model) {
  constexpr int32_t kTurned = 12;  // Markers; the next kind is the blank.
  constexpr int32_t kFastPairs = 4;
  constexpr double kClearCosine = 0.6;
  Probe probe{"rope", "rotation of index queries and keys",
              Design(model, {2}, {{"kv_source_layer_ids", {0}}, {"index_source_layer_ids", {0}}})};
  Design& design = probe.design;
  const Config& c = design.config();
  const auto pairs = design.SomePairs(c.index_dim, true);
  for (int32_t token = 0; token < kProbeVocab; ++token) {
    design.Set("embed.weight", token, 0, 1);
    design.Set("embed.weight", token, 1 + std::min(token, kTurned), 1);
  }
  MakeSource(design, 0, kTurned + 1, 0);
  design.NormToOne(0, "attn.indexer.k_norm", c.index_dim, 2);
  for (int32_t kind = 0; kind <= kTurned; ++kind) {
    design.Set(0, "attn.indexer.wk.weight", 0, kind, 1);
    design.Set(0, "attn.indexer.wk.weight", kind == kTurned ? 1 : pairs[kind % kFastPairs].first,
               kind, 1);
    if (kind < kTurned) design.Show(0, kind, kind);
    if (kind < kFastPairs) design.Set(0, "attn.indexer.wq_b.weight", pairs[kind].first, 0, 1);
  }
  design.Set(0, "attn.indexer.wq_b.weight", 0, 0, 1);
  design.Set(0, "attn.indexer.weights_proj.weight", 0, 0, 1);
  design.SetLogitGain(16384);
  const int64_t first_row = c.index_topk + 250;
  probe.focus = 2 * first_row;
  probe.length = probe.focus + 400;
  probe.readouts = {
      {"the markers whose keys line up with the query", 0, kTurned, Readout::Rule::kEach, 0.4}};
  probe.text = [=, length = probe.length](uint64_t seed) {
    std::vector<int32_t> text(length, kTurned);
    for (int64_t i = 0; i < kTurned; ++i)
      std::fill_n(text.begin() + 2 * (first_row + i + i / 3), 2,
                  static_cast<int32_t>((i + seed) % kTurned));
    return text;
  };
  probe.decided = [=](const std::vector<int32_t>& text, int64_t position, int64_t logit) {
    const int64_t at = std::find(text.begin() + 2 * first_row, text.end(), logit) - text.begin();
    return position <= at ||
           std::abs(TurnAt(position - at, pairs[logit % kFastPairs].second).cos) > kClearCosine;
  };
  probe.explain = NameMarkers(
      "index queries or index keys are rotated by a wrong position or with wrong frequencies");
  return probe;
}

}  // namespace lockstep::version_1
