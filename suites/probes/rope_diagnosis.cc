// Names what is wrong with the rotations.
#include <algorithm>
#include <bit>

#include "base/units.h"
#include "model/rotation.h"
#include "suites/probes/marks.h"

namespace lockstep {
namespace {

// The frequencies of a layer whose base is `theta`, with or without YaRN.
std::vector<float> FrequenciesWith(Config config, double theta, bool yarn) {
  config.rope_theta = config.compress_rope_theta = theta;
  return Frequencies(config, yarn);
}

}  // namespace

std::string ExplainRotation(const Evidence& evidence, const std::string& otherwise) {
  const ObservedRow& row = *evidence.FirstWrong().second;
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(row.position));
  if (power < 256 || row.position - power > 3 || row.position == row.block_start)
    return otherwise + LayersText(evidence);
  return fmt::format(
      "RoPE angles are right before position {} (2^{}) and wrong from there on, as when the table "
      "of angles ends there or positions lose bits{}",
      WithCommas(power), std::countr_zero<uint64_t>(power), LayersText(evidence));
}

std::string ExplainPointer(const Evidence& evidence) {
  size_t rows = 0;
  size_t angles = 0;
  for (const Observation* const observation : evidence.Wrong())
    (observation->readout->item == 0 ? rows : angles) += observation->WrongRows().size();
  // A query that finds another row gives that row's angle. A row that was rotated as if it lay
  // elsewhere is found in the place of the right one, and has the right one's angle.
  return ExplainRotation(
      evidence, rows == 0 ? "attention's output is rotated back (RoPE) by a wrong angle"
                : angles == 0
                    ? "window rows are rotated (RoPE) by other positions than queries and outputs"
                    : "queries or window rows are rotated (RoPE) by a wrong angle");
}

std::string ExplainFrequencies(const Evidence& evidence) {
  const Config& c = evidence.config;
  const std::array right = {Frequencies(c, false), Frequencies(c, true)};
  const auto is_compressed = [&](const Readout& r) { return c.layers[r.layer].ratio > 0; };
  // Where a fast pair's sine is near zero, the expected value does not tell the row's size.
  const auto turning = [&](std::string text,
                           const std::function<double(const Readout&, const ObservedRow&)>& angle) {
    return Hypothesis{
        std::move(text), [&, angle](const Readout& r, const ObservedRow& row, int64_t) {
          const double sine = TurnAt(row.position, right[is_compressed(r) ? 1 : 0][r.item]).sin;
          return std::abs(sine) < 0.05 && right[0][r.item] > 0.01
                     ? double{row.got[0]}
                     : row.expected[0] / sine * std::sin(angle(r, row));
        }};
  };
  const auto with_table = [&](std::string text, double theta, bool yarn) {
    return turning(std::move(text), [table = FrequenciesWith(c, theta, yarn)](
                                        const Readout& r, const ObservedRow& row) {
      return static_cast<double>(row.position) * table[r.item];
    });
  };
  const auto at_position = [&](std::string text, int64_t (*position)(const ObservedRow&)) {
    return turning(std::move(text), [&, position](const Readout& r, const ObservedRow& row) {
      return static_cast<double>(position(row)) * right[is_compressed(r) ? 1 : 0][r.item];
    });
  };
  const bool compressed = is_compressed(*evidence.Wrong().front()->readout);
  std::string named = OnlyExplanation(
      {with_table(compressed ? "RoPE uses rope_theta in place of compress_rope_theta"
                             : "YaRN is applied to the RoPE frequencies of window-only layers, "
                               "which have their own base and no YaRN",
                  c.rope_theta, true),
       with_table("RoPE uses the frequencies of window-only layers", c.rope_theta, false),
       with_table("RoPE uses the frequencies of layers with compressed rows, with their base and "
                  "YaRN",
                  c.compress_rope_theta, true),
       with_table(compressed ? "YaRN is missing from the RoPE frequencies"
                             : "RoPE uses compress_rope_theta in place of rope_theta",
                  c.compress_rope_theta, false),
       at_position("attention's output is rotated forwards (RoPE), and not back",
                   [](const ObservedRow& row) { return -row.position; }),
       evidence.all.front().rows.back().block_start == 0
           ? at_position("RoPE does not turn neighbouring channels of attention's output: either "
                         "that is not rotated back, or channels are paired by halves (NeoX)",
                         [](const ObservedRow&) { return int64_t{0}; })
           : at_position("RoPE positions start at 0 in each feed, without the offset of the tokens "
                         "before it",
                         [](const ObservedRow& row) { return row.position - row.block_start; })},
      evidence);
  if (!named.empty()) return named;
  std::set<int64_t> pairs;
  for (const Observation* const observation : evidence.Wrong())
    pairs.insert(observation->readout->item);
  // The sine of a slow pair is its angle.
  const Observation& last = *evidence.Wrong().back();
  const bool slow = right[is_compressed(*last.readout) ? 1 : 0][last.readout->item] < 0.003;
  const std::optional<double> gain = slow ? CommonGain({&last}) : std::nullopt;
  return fmt::format(
      "the RoPE angle between a window row and attention's output is wrong in {}{}{}",
      NumbersText("rotated pair", pairs),
      gain ? fmt::format(" (that of pair {} is {})", last.readout->item, GainText(*gain)) : "",
      LayersText(evidence));
}

}  // namespace lockstep
