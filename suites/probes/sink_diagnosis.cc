// Names what is wrong with the attention sink, from the share that it leaves to equal rows.
#include <algorithm>

#include "suites/probes/attention.h"
#include "suites/probes/evidence.h"

namespace lockstep {
namespace {

// The window rows' share at a position. Compressed rows are zero, but count in the softmax.
struct Shares {
  double window, compressed;

  Shares(const Config& config, int64_t layer, int64_t position)
      : window(static_cast<double>(std::min(position + 1, config.window))) {
    const int64_t ratio = config.layers[layer].ratio;
    const int64_t rows = ratio == 0 ? 0 : std::min((position + 1) / ratio, config.index_topk);
    compressed = static_cast<double>(rows);
  }

  double With(double sink) const { return window / (window + compressed + std::exp(sink)); }
  double SinkFor(double share) const { return std::log(window / share - window - compressed); }
};

}  // namespace

std::string ExplainSink(const Evidence& evidence, const Config& config) {
  const auto head_of = [&](const Readout& r) { return HeadOf(config, kHeadRoles[r.item]); };
  const auto with = [&](std::string text,
                        const std::function<double(const Readout&, const Shares&)>& share) {
    return Hypothesis{std::move(text),
                      [&config, share](const Readout& r, const ObservedRow& row, int64_t /*i*/) {
                        const Shares shares(config, r.layer, row.position);
                        return row.expected[0] * share(r, shares) / shares.With(kSinks[r.item]);
                      }};
  };
  // The low half of each float32 is zero here, and so are the sinks of heads without a role.
  const auto as_bfloat16 = [&](const Readout& r, const Shares& shares) {
    float sink = 0;
    for (size_t role = 0; role < kHeadRoles.size(); ++role) {
      if (2 * HeadOf(config, kHeadRoles[role]) + 1 == head_of(r)) sink = kSinks[role];
    }
    return shares.With(sink);
  };
  std::string named = OnlyExplanation(
      {with("the attention sink is left out of the softmax",
            [](const Readout&, const Shares& s) { return s.With(-100); }),
       with("the attention sinks, which are float32, are read as if they were bfloat16",
            as_bfloat16),
       with("the attention sink is counted twice in the softmax",
            [](const Readout& r, const Shares& s) { return s.With(kSinks[r.item] + std::log(2)); }),
       with("the attention sink is multiplied by the softmax scale",
            [&](const Readout& r, const Shares& s) {
              return s.With(kSinks[r.item] * InverseRoot<double>(config.head_dim));
            }),
       with("every head uses the attention sink of the first",
            [](const Readout&, const Shares& s) { return s.With(kSinks[0]); }),
       with("compressed rows are left out of the softmax over the window rows and the sink",
            [](const Readout& r, Shares s) {
              s.compressed = 0;
              return s.With(kSinks[r.item]);
            })},
      evidence);
  if (!named.empty()) return named;

  const Observation& last = *evidence.Wrong().back();
  const Readout& readout = *last.readout;
  std::vector<double> sinks;
  for (const ObservedRow& row : last.rows) {
    const Shares shares(config, readout.layer, row.position);
    const double sink =
        shares.SinkFor(shares.With(kSinks[readout.item]) * row.got[0] / row.expected[0]);
    if (std::isfinite(sink)) sinks.push_back(sink);
  }
  std::ranges::sort(sinks);
  const size_t count = sinks.size();
  if (count < 16 || count < last.rows.size() || sinks[count * 9 / 10] - sinks[count / 10] > 0.3)
    return "";
  std::set<int64_t> heads;
  for (const Observation* const observation : evidence.Wrong())
    heads.insert(head_of(*observation->readout));
  return fmt::format(
      "the attention sink is wrong in {}: that of head {} acts as {:.2f} in place of {}{}",
      NumbersText("head", heads), head_of(readout), sinks[count / 2], kSinks[readout.item],
      LayersText(evidence));
}

}  // namespace lockstep
