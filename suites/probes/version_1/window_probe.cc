// Attention is a plain average of marked window rows, so the logits list the rows in view.
#include <fmt/format.h>

#include "base/units.h"
#include "suites/probes/laps.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep::version_1 {
namespace {

constexpr int64_t kWindowChannels = 13;

// Many rows share a channel, so only those at the window's ends and the block's start are named.
std::string ExplainWindow(const WrongReadout& s, int64_t window) {
  const int64_t p = s.position;
  const auto off_by = [&](int64_t row, double sign) {
    if (row < 0 || row >= std::ssize(s.text)) return false;
    return sign * s.excess[Laps::Channel(s.text[row])] * Laps::Sign(s.text[row]) >
           s.readout.tolerance;
  };
  const auto wrong =
      std::ranges::count_if(s.excess, [&](double x) { return std::abs(x) > s.readout.tolerance; });
  if (wrong > 2) return "its window holds several wrong rows";
  if (off_by(p - window + 1, -1))
    return fmt::format("its window lacks the oldest row, of position {}",
                       WithCommas(p - window + 1));
  if (off_by(p - window, 1))
    return fmt::format("its window still holds the row of position {}", WithCommas(p - window));
  if (off_by(p, -1)) return "its window lacks its own row";
  if (off_by(p + 1, 1)) return "its window holds the row of the next position";
  if (off_by(s.block_start - 1, -1)) return "its window lacks the row before the block";
  return "its window holds a wrong row";
}

}  // namespace

Probe WindowProbe(const Config& model, int64_t length) {
  Probe probe{"window", "window rows", Design(model, {0})};
  Design& design = probe.design;
  const int64_t window = design.config().window;
  for (int32_t token = 0; token < kProbeVocab; ++token) {
    design.Set("embed.weight", token, 0, 1);
    design.Set("embed.weight", token, 1 + Laps::Channel(token) % kWindowChannels,
               Laps::Sign(token));
  }
  for (int64_t i = 0; i < kWindowChannels; ++i) {
    design.Set(0, "attn.wkv.weight", i, 1 + i, 1);
    design.Show(0, i, i);
  }
  design.NormToOne(0, "attn.kv_norm", design.config().head_dim, 1);
  design.SetLogitGain(4096);
  probe.length = length;
  probe.focus = 2 * window - 30;
  probe.readouts = {{"the window rows in view", 0, kWindowChannels, Readout::Rule::kEach, 0.4}};
  probe.text = [length](uint64_t seed) {
    Laps laps(kWindowChannels, Random(seed, "window"));
    std::vector<int32_t> text(length);
    for (int32_t& token : text) token = laps.Next();
    return text;
  };
  probe.explain = [window](const WrongReadout& s) { return ExplainWindow(s, window); };
  return probe;
}

}  // namespace lockstep::version_1
