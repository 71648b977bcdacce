// Attention is a plain average of compressed rows. The indexer prefers marked rows, and there are
// never more of them than it picks, so the logits list them all. Each token of a pair has channels
// of its own, and a few rows light a rotated pair instead, which shows their angle.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/units.h"
#include "suites/probes/laps.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep::version_1 {
namespace {

constexpr int64_t kRowsPicked = 512;
constexpr int32_t kHalfChannels = 7;
// Tokens: the marks of a pair's first and second half, then those of rotated pairs, then the blank.
constexpr int32_t kFirstTurnToken = 4 * kHalfChannels;
constexpr int32_t kBlankToken = kFirstTurnToken + 8;
// Channels of a row beyond the marks.
constexpr int64_t kCarrier = 2 * int64_t{kHalfChannels};
constexpr int64_t kMarked = kCarrier + 1;

Design RowsDesign(const Config& model, int64_t ratio, bool twin) {
  Design design(
      model, {ratio},
      {{"kv_source_layer_ids", {0}}, {"index_source_layer_ids", {0}}, {"index_topk", kRowsPicked}});
  const Config& c = design.config();
  for (int32_t token = 0; token < kProbeVocab; ++token) {
    const int32_t kind = std::min(token, kBlankToken);
    design.Set("embed.weight", token, 0, 1);
    design.Set("embed.weight", token, 1, kind == kBlankToken ? -1 : 1);
    const bool half = kind < kFirstTurnToken;
    design.Set("embed.weight", token,
               2 + (half ? Laps::Channel(kind) : kCarrier + kind - kFirstTurnToken),
               half ? Laps::Sign(kind) : 1);
  }
  const std::string wkv = "attn.compressor.wkv.weight";
  design.Set(0, wkv, kCarrier, 0, 1);
  design.Set(0, wkv, kMarked, 1, 1);
  for (int64_t i = 0; i < kCarrier; ++i) {
    design.Set(0, wkv, i, 2 + i, static_cast<float>(twin ? -ratio : ratio));
    design.Show(0, i, i);
  }
  int64_t turn = 0;
  for (const auto& [channel, frequency] : design.SomePairs(c.head_dim, true)) {
    design.Set(0, wkv, channel, 2 + kCarrier + turn, 1);
    design.Show(0, channel, 16 + 2 * turn);
    design.Show(0, channel + 1, 17 + 2 * turn++);
  }
  design.NormToOne(0, "attn.compressor.norm", c.head_dim, 2 + static_cast<double>(ratio));

  // A marked row scores only 1/64 above the blank ones, so selection must tell near scores apart.
  design.NormToOne(0, "attn.indexer.k_norm", c.index_dim, 2);
  for (const int64_t head : {0, 1}) {
    design.Set(0, "attn.indexer.wk.weight", head, kCarrier + head, 1);
    design.Set(0, "attn.indexer.wq_b.weight", head * c.index_dim + head, 0, 1);
    design.Set(0, "attn.indexer.weights_proj.weight", head, 0, head == 0 ? 64 : 1);
  }
  design.SetLogitGain(16384);
  return design;
}

// The rotated pairs go to `turns` in order, the fastest last.
std::vector<int32_t> RowsText(uint64_t seed, int64_t ratio, int64_t length,
                              const std::set<int64_t>& marked,
                              const std::array<int64_t, 8>& turns) {
  std::vector<int32_t> text(length, kBlankToken);
  std::array laps = {Laps(kHalfChannels, Random(seed, "first")),
                     Laps(kHalfChannels, Random(seed, "second"))};
  std::set<int64_t> rows = marked;
  rows.insert(turns.begin(), turns.end());
  for (const int64_t row : rows) {
    const auto turn = static_cast<int32_t>(std::ranges::find(turns, row) - turns.begin());
    for (int32_t half = 0; half < ratio; ++half) {
      text[row * ratio + half] =
          turn < 8 ? kBlankToken - 1 - turn : 2 * kHalfChannels * half + laps[half].Next();
    }
  }
  return text;
}

// Many rows share a channel, so only those next to the position or the block's start are named.
std::string ExplainRows(const WrongReadout& s, int64_t ratio) {
  if (s.readout.first > 0)
    return "a compressed row is rotated by a wrong position or frequency (RoPE, YaRN), or the "
           "output is not rotated back by the right one";
  const auto off_by = [&](int64_t position, double sign) {
    if (position < 0 || position >= std::ssize(s.text) || s.text[position] >= kFirstTurnToken)
      return false;
    return sign * s.excess[Laps::Channel(s.text[position])] * Laps::Sign(s.text[position]) >
           s.readout.tolerance;
  };
  const int64_t visible = (s.position + 1) / ratio;
  const auto wrong =
      std::ranges::count_if(s.excess, [&](double x) { return std::abs(x) > s.readout.tolerance; });
  for (const int64_t row : {visible - 1, s.block_start / ratio}) {
    if (wrong > 2 * ratio || row >= visible) break;
    const bool first = off_by(row * ratio, -1);
    const bool last = off_by(row * ratio + ratio - 1, -1);
    if (!first && !last) continue;
    return fmt::format("compressed row {} {}", WithCommas(row),
                       first && last ? "is missing or wrong"
                       : first       ? "lacks its first token"
                                     : "lacks its second token");
  }
  if (wrong <= ratio && off_by(visible * ratio, 1)) {
    return fmt::format("it sees compressed row {}, whose tokens are not all there yet",
                       WithCommas(visible));
  }
  return "it sees wrong compressed rows: some are lost, stale, not picked, or from later in its "
         "block";
}

Probe WithRowsReadouts(Probe probe, int64_t ratio) {
  probe.readouts = {
      {"the compressed rows in view", 0, kHalfChannels * ratio, Readout::Rule::kEach, 0.4},
      {"the rotation of compressed rows", 16, 16, Readout::Rule::kEach, 0.6}};
  probe.explain = [ratio](const WrongReadout& s) { return ExplainRows(s, ratio); };
  return probe;
}

}  // namespace

Probe RowsProbe(const Config& model, int64_t ratio, bool twin) {
  const std::string name =
      twin ? "compressed rows of other weights" : fmt::format("compressed rows at ratio {}", ratio);
  Probe probe{twin ? "prefix" : "rows", name, RowsDesign(model, ratio, twin), ratio * kRowsPicked,
              100 * ratio + 1};
  probe.text = [ratio](uint64_t seed) {
    std::set<int64_t> rows;
    for (int64_t row = 0; row < kRowsPicked; ++row) rows.insert(row);
    return RowsText(seed, ratio, ratio * kRowsPicked, rows, {9, 30, 64, 85, 105, 111, 120, 301});
  };
  return WithRowsReadouts(probe, ratio);
}

Probe FarProbe(const Config& model, int64_t focus) {
  const int64_t length = std::min(focus + kFarOverrun, int64_t{1} << 20);
  Probe probe{"capacity", "compressed rows far out", RowsDesign(model, 2, false), length,
              std::min(focus, length - 16)};
  probe.text = [length, last = probe.focus / 2](uint64_t seed) {
    Random random(seed, "far");
    std::set<int64_t> rows = {0, 1, 2};
    const auto mark_around = [&](int64_t row, int64_t reach) {
      for (int64_t i = std::max<int64_t>(row - reach, 0);
           i <= std::min(row + reach, length / 2 - 1); ++i)
        rows.insert(i);
    };
    for (int64_t row = 512; row < last; row *= 2) mark_around(row, 3);
    mark_around(last, 40);
    while (std::ssize(rows) < std::min(kRowsPicked - 64, length / 4))
      rows.insert(random.Below(length / 2));
    return RowsText(seed, 2, length, rows, {5, 21, 38, 47, last / 9, last / 5, last - 9, last + 5});
  };
  return WithRowsReadouts(probe, 2);
}

}  // namespace lockstep::version_1
