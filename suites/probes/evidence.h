// What an engine gave for some readouts, and the means to say what is wrong with it.
#ifndef LOCKSTEP_SUITES_PROBES_EVIDENCE_H_
#define LOCKSTEP_SUITES_PROBES_EVIDENCE_H_

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "suites/probes/probe.h"

namespace lockstep {

// One readout at one position.
struct ObservedRow {
  int64_t position;
  int64_t block_start, block_end;
  std::vector<float> got;  // A logit that is not decided has its expected value here.
  std::span<const float> expected;
  double allowed;
  double nearness;  // The error, as a share of what is allowed.

  bool wrong() const { return nearness > 1; }
  // Got less expected, as a share of what is allowed.
  double Excess(int64_t i) const { return (got[i] - expected[i]) / allowed; }
};

// One readout through a case.
struct Observation {
  const Readout* readout;
  std::vector<ObservedRow> rows{};  // A long case keeps only those of its latest feeds.
  bool wrong = false;

  // Sums over the whole case, with each row weighed by the error that is allowed there.
  double products = 0;
  double squares = 0;
  int64_t row_count = 0;

  // The least-squares factor from the expected values to the observed ones.
  double Gain() const { return squares > 0 ? products / squares : 1; }
  std::vector<const ObservedRow*> WrongRows() const;
};

// Of one group of readouts.
struct Evidence {
  const Config& config;
  const Text& text;
  const ReadoutGroup& group;
  std::span<const Observation> all;
  std::span<const int32_t> rejected{};  // The tokens that were taken back before the latest block.

  // Controls are never among these.
  std::vector<const Observation*> Wrong() const;
  std::vector<const Observation*> Controls() const;
  // The readout and the row that are wrong first. There is no row if only gains are wrong.
  std::pair<const Observation*, const ObservedRow*> FirstWrong() const;
};

// A guess at a bug, and what the logits would be with it.
struct Hypothesis {
  std::string text;
  std::function<double(const Readout&, const ObservedRow&, int64_t i)> predict;
};

// Whether it predicts every row of every wrong readout, and at least one value is far off.
bool Explains(const Hypothesis& hypothesis, const Evidence& evidence);
// The text of the one hypothesis that explains the evidence. Empty if none or several do.
std::string OnlyExplanation(const std::vector<Hypothesis>& hypotheses, const Evidence& evidence);

// The factor that takes the expected values of all these readouts to the observed ones, if one
// does.
std::optional<double> CommonGain(const std::vector<const Observation*>& observations);
// "1.03 times too large", "0.5 times as large as expected" or "zero".
std::string GainText(double gain);

// "3", "3 and 5", or "10 to 13, 30 and 31", after the noun in the right number.
std::string NumbersText(std::string_view noun, const std::set<int64_t>& numbers);
// Where readouts are wrong: ", in every layer" or ", in layers 4 to 6 (those of ratio 1)". Empty if
// they belong to no layer.
std::string LayersText(const Evidence& evidence);

// Only what was seen, as in "routing weights are 1.03 times too large, in every layer".
std::string WhatWasSeen(const Evidence& evidence);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_EVIDENCE_H_
