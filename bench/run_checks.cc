#include "bench/run_checks.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "harness/cases/logit_distance.h"
#include "harness/protocol/named_logits.h"

namespace lockstep {
namespace {

bool MarkMismatch(Sample& sample, const std::optional<Mismatch>& mismatch,
                  std::string_view lead = "") {
  if (mismatch)
    MarkWrong(sample, std::string(lead) + mismatch->location.Text(), mismatch->location);
  return mismatch.has_value();
}

bool MarkDoubt(Sample& sample, const ExpectedResult& expected) {
  return MarkMismatch(
      sample, expected.doubt,
      "lockstep's own engine, which gives the answers, differs from the reference: ");
}

// The spread of their differences, over that of `ours`. A constant row is at 1.
double Gap(std::span<const float> ours, std::span<const float> theirs) {
  const auto spread = [&](double weight) {
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      const double x = ours[i] - weight * theirs[i];
      sum += x;
      squares += x * x;
    }
    return std::max(squares - sum * sum / static_cast<double>(ours.size()), 0.0);
  };
  return std::sqrt(spread(1) / spread(0));
}

std::vector<float> Joined(std::span<const float> first, std::span<const float> second) {
  std::vector<float> both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

}  // namespace

void MarkWrong(Sample& sample, const std::string& detail, const Location& location) {
  if (sample.outcome != Outcome::kRight) return;
  sample.outcome = Outcome::kWrong;
  sample.detail = detail;
  sample.location = location;
}

void CheckBits(const Config& config, ExpectedResults& expected_results, const RunInput& input,
               std::span<const float> logits, const State& state, Sample& sample) {
  const ExpectedResult& expected = expected_results.Expect(input);
  const Digest digest = DigestOf(state);
  sample.digest = Hex(Hasher().Add(BytesOf(logits)).Add(digest).Finish());
  if (MarkDoubt(sample, expected)) return;
  std::optional<Mismatch> first = LogitMismatch(config, logits, expected.logits,
                                                input.end() - std::ssize(logits) / config.vocab);
  if (digest != expected.state) {
    const std::optional<Mismatch> in_state =
        StateMismatch(config, state, expected_results.StateAfter(input));
    if (in_state && (!first || in_state->IsBefore(*first))) first = in_state;
  }
  MarkMismatch(sample, first);
}

void CheckAgainstNoise(const Config& config, ExpectedResults& expected_results,
                       const RunInput& input, std::span<const float> logits,
                       std::span<const float> logits_after, std::span<const int32_t> ids,
                       Sample& sample) {
  const ExpectedResult& expected = expected_results.Expect(input);
  if (MarkDoubt(sample, expected)) return;
  const ExpectedResult& other = expected_results.Expect(input, true);
  const std::vector<float> got = Joined(logits, logits_after);
  const std::vector<float> ours = Joined(expected.logits, expected.logits_after);
  const std::vector<float> rounded_otherwise = Joined(other.logits, other.logits_after);
  const auto row = [&](const std::vector<float>& rows, int64_t i) {
    return SelectLogits(std::span(rows).subspan(i * config.vocab, config.vocab), config.vocab, ids);
  };
  const int64_t last_timed = std::ssize(logits) / config.vocab - 1;
  const auto fail = [&](const std::string& detail) {
    const auto mismatch =
        LogitMismatch(config, got, std::span(ours).first(got.size()), input.end() - last_timed - 1);
    MarkWrong(sample, detail, mismatch && ids.empty() ? mismatch->location : Location());
  };
  if (!std::ranges::all_of(got, [](float x) { return std::isfinite(x); }))
    return fail("its logits are not finite");

  LogitDistance theirs, noise;
  double widest_noise = 0;
  std::vector<double> elsewhere;
  for (int64_t i = 0; i < std::ssize(ours) / config.vocab; ++i) {
    if (i * config.vocab < std::ssize(got)) theirs.Add(row(ours, i), row(got, i));
    noise.Add(row(ours, i), row(rounded_otherwise, i));
    widest_noise = std::max(widest_noise, Gap(row(ours, i), row(rounded_otherwise, i)));
    elsewhere.push_back(i == last_timed ? 1 : Gap(row(ours, last_timed), row(ours, i)));
  }
  // The median of a few rows varies too much to decide anything.
  constexpr int64_t kLeastRows = 8;
  if (std::ssize(got) >= kLeastRows * config.vocab &&
      theirs.Over(noise) > LogitDistance::kFailRatio)
    return fail(fmt::format(
        "far more than rounding explains: it has {}; one rounding less or more gives {}",
        theirs.Text(), noise.Text()));
  // So is one row. It need only be nearer than no logits at all, or another position's, would be.
  const double allowed =
      std::max(0.9 * std::min(MedianInterval(elsewhere, 0).median, 1.0), 1.25 * widest_noise);
  int64_t strangers = 0;
  for (int64_t i = 0; i <= last_timed; ++i)
    strangers += Gap(row(ours, i), row(got, i)) > allowed ? 1 : 0;
  if (16 * strangers > last_timed)
    fail(fmt::format("{} of its {} timed rows of logits are not those of their positions",
                     strangers, last_timed + 1));
}

void CheckCounts(const RunInput& input, Sample& sample) {
  // A new text may begin as an old one does, by chance.
  constexpr int64_t kChance = 4;
  const int64_t seen = input.seen;
  const auto counted = sample.work.find("tokens");
  if (counted != sample.work.end() && counted->second != sample.computed) {
    MarkWrong(
        sample,
        fmt::format("it reports {} tokens as computed, but {} went through the model",
                    WithCommas(sample.computed), WithCommas(counted->second)),
        CountMismatch("computed tokens", sample.computed, WithCommas(counted->second)).location);
  } else if (sample.through_prompt && sample.reused > seen + kChance) {
    MarkWrong(
        sample,
        fmt::format("it reports {} tokens as reused, but was shown only {} of them; if it keeps a "
                    "cache from run to run, leave out --variant",
                    WithCommas(sample.reused), WithCommas(seen)),
        CountMismatch("reused tokens", sample.reused, "at most " + WithCommas(seen)).location);
  }
}

}  // namespace lockstep
