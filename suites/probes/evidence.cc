#include "suites/probes/evidence.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "suites/probes/expected_logits.h"

namespace lockstep {
namespace {

constexpr double kZeroGain = 0.004;

// The allowance follows the size of the prediction, down to a tenth.
bool Predicts(const Readout& readout, const ObservedRow& row, const std::vector<float>& predicted) {
  const double size = SizeOf(readout.rule, predicted);
  const double expected = SizeOf(readout.rule, row.expected);
  const double share = size >= expected ? 1 : std::max(size / expected, 0.1);
  const double allowed =
      std::max({share * row.allowed, readout.tolerance * size, readout.least_allowed});
  for (int64_t i = 0; i < readout.count; ++i) {
    if (!(std::abs(row.got[i] - predicted[i]) <= allowed)) return false;
  }
  return true;
}

bool PredictsAll(const Observation& observation, const decltype(Hypothesis::predict)& predict) {
  const Readout& readout = *observation.readout;
  std::vector<float> predicted(readout.count);
  return std::ranges::all_of(observation.rows, [&](const ObservedRow& row) {
    for (int64_t i = 0; i < readout.count; ++i)
      predicted[i] = static_cast<float>(predict(readout, row, i));
    return Predicts(readout, row, predicted);
  });
}

}  // namespace

std::vector<const ObservedRow*> Observation::WrongRows() const {
  std::vector<const ObservedRow*> found;
  for (const ObservedRow& row : rows) {
    if (row.wrong()) found.push_back(&row);
  }
  return found;
}

std::vector<const Observation*> Evidence::Wrong() const {
  std::vector<const Observation*> wrong;
  for (const Observation& observation : all) {
    if (observation.wrong) wrong.push_back(&observation);
  }
  return wrong;
}

std::vector<const Observation*> Evidence::Controls() const {
  std::vector<const Observation*> controls;
  for (const Observation& observation : all) {
    if (observation.readout->control) controls.push_back(&observation);
  }
  return controls;
}

std::pair<const Observation*, const ObservedRow*> Evidence::FirstWrong() const {
  std::pair<const Observation*, const ObservedRow*> first;
  for (const Observation* const observation : Wrong()) {
    const auto row = std::ranges::find_if(observation->rows, &ObservedRow::wrong);
    if (first.first == nullptr) first.first = observation;
    if (row != observation->rows.end() &&
        (first.second == nullptr || row->position < first.second->position))
      first = {observation, &*row};
  }
  return first;
}

bool Explains(const Hypothesis& hypothesis, const Evidence& evidence) {
  return evidence.FirstWrong().second != nullptr &&
         std::ranges::all_of(evidence.Wrong(), [&](const Observation* observation) {
           return PredictsAll(*observation, hypothesis.predict);
         });
}

std::string OnlyExplanation(const std::vector<Hypothesis>& hypotheses, const Evidence& evidence) {
  std::set<std::string> texts;
  for (const Hypothesis& hypothesis : hypotheses) {
    if (Explains(hypothesis, evidence)) texts.insert(hypothesis.text);
  }
  return texts.size() == 1 ? *texts.begin() + LayersText(evidence) : "";
}

std::optional<double> CommonGain(const std::vector<const Observation*>& observations) {
  double products = 0;
  double squares = 0;
  for (const Observation* const observation : observations) {
    products += observation->products;
    squares += observation->squares;
  }
  if (squares == 0) return std::nullopt;
  const double gain = products / squares;
  const auto has_that_gain = [gain](const Observation* observation) {
    const double slack = std::max(observation->readout->gain_tolerance, 0.04);
    return std::abs(observation->Gain() - gain) <= slack * std::abs(gain) + kZeroGain &&
           PredictsAll(*observation, [gain](const Readout&, const ObservedRow& row, int64_t i) {
             return gain * row.expected[i];
           });
  };
  return std::ranges::all_of(observations, has_that_gain) ? std::optional(gain) : std::nullopt;
}

std::string GainText(double gain) {
  if (std::abs(gain) < kZeroGain) return "zero";
  // A third digit would be noise, except next to 1.
  const double rounded = std::abs(gain) < 1.3 && gain > 0.1 ? std::round(gain * 100) / 100 : gain;
  const std::string factor = std::abs(gain) < 1.3  ? fmt::format("{:.3g}", rounded)
                             : std::abs(gain) < 99 ? fmt::format("{:.2g}", gain)
                                                   : fmt::format("{:.0f}", gain);
  return factor + (gain > 1 ? " times too large" : " times as large as expected");
}

std::string NumbersText(std::string_view noun, const std::set<int64_t>& numbers) {
  constexpr size_t kMostParts = 6;
  std::vector<std::string> parts;
  auto at = numbers.begin();
  while (at != numbers.end() && parts.size() < kMostParts) {
    const int64_t first = *at;
    int64_t last = first;
    while (numbers.contains(last + 1)) ++last;
    if (last == first + 1) last = first;
    parts.push_back(WithCommas(first) + (last == first ? "" : " to " + WithCommas(last)));
    at = numbers.upper_bound(last);
  }
  if (at != numbers.end()) parts.push_back(WithCommas(std::distance(at, numbers.end())) + " more");
  const std::string last = parts.back();
  parts.pop_back();
  return fmt::format("{}{} {}{}{}", noun, numbers.size() == 1 ? "" : "s", fmt::join(parts, ", "),
                     parts.empty() ? "" : " and ", last);
}

std::string LayersText(const Evidence& evidence) {
  std::set<int64_t> shown;
  std::set<int64_t> wrong;
  for (const Observation& observation : evidence.all) {
    const Readout& readout = *observation.readout;
    if (readout.layer == kNone || readout.control || observation.row_count == 0) continue;
    shown.insert(readout.layer);
    if (observation.wrong) wrong.insert(readout.layer);
  }
  if (wrong.empty()) return "";
  if (wrong == shown && shown.size() > 1)
    return std::ssize(shown) == evidence.config.layer_count()
               ? ", in every layer"
               : fmt::format(", in every layer that shows it ({})", NumbersText("layer", shown));
  const auto ratio_of = [&](int64_t layer) { return evidence.config.layers[layer].ratio; };
  const int64_t ratio = ratio_of(*wrong.begin());
  const bool by_ratio = wrong != shown && std::ranges::all_of(shown, [&](int64_t layer) {
                          return wrong.contains(layer) == (ratio_of(layer) == ratio);
                        });
  return fmt::format(", in {}{}", NumbersText("layer", wrong),
                     !by_ratio    ? ""
                     : ratio == 0 ? " (window-only)"
                                  : fmt::format(" (ratio {})", ratio));
}

std::string WhatWasSeen(const Evidence& evidence) {
  std::optional<double> gain = CommonGain(evidence.Wrong());
  // A gain near 1 does not account for a single logit that is far off.
  const auto [observation, row] = evidence.FirstWrong();
  if (gain && row != nullptr && std::abs(*gain - 1) < observation->readout->tolerance / 2)
    gain.reset();
  return fmt::format("{} {}{}", evidence.group.subject, gain ? GainText(*gain) : "wrong",
                     LayersText(evidence));
}

}  // namespace lockstep
