#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/signals.h"
#include "harness/cases/mismatch.h"
#include "suites/probes/probe.h"

namespace lockstep {
namespace {

constexpr int64_t kUnitReach = 4;       // Positions over which a readout's unit is taken.
constexpr double kLeastAllowed = 0.03;  // Whatever the unit; one is about 1 or more.

using Shown = std::array<float, kShown>;

class WithProbe final : public Comparison {
 public:
  WithProbe(Probe probe, const Model& model, const Knobs& knobs)
      : probe_(std::move(probe)), engine_(EngineSubject(model, knobs)) {}

  Against against() const override { return Against::kProbe; }
  TextMaker text() const override { return probe_.text; }
  void Begin() override { worst_ = 0; }

  std::optional<Finding> Compare(const ReturnedLogits& returned) override {
    const Expected& expected = ExpectedOf(returned.tokens);
    for (int64_t at = 0; at < std::ssize(returned.rows); at += kProbeVocab) {
      for (size_t i = 0; i < probe_.readouts.size(); ++i) {
        const int64_t p = returned.first + at / kProbeVocab;
        auto finding = CompareReadout(returned, p, returned.rows.subspan(at, kProbeVocab),
                                      probe_.readouts[i], expected.shown[p], expected.units[i][p]);
        if (!finding) continue;
        MapLogits(returned, expected, finding->mismatch.location);
        return finding;
      }
    }
    return std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    result.nearness = worst_;
    return std::nullopt;
  }

 private:
  struct Expected {
    std::vector<Shown> shown;
    std::vector<std::vector<double>> units;  // By readout, then position.
  };

  static void MapLogits(const ReturnedLogits& returned, const Expected& expected,
                        Location& location) {
    DifferenceMap map;
    for (int64_t at = 0; at < std::ssize(returned.rows); at += kProbeVocab) {
      const int64_t p = returned.first + at / kProbeVocab;
      Shown got;
      for (size_t i = 0; i < got.size(); ++i)
        got[i] = returned.rows[at + i] - returned.rows[at + kShown];
      map.Add(p, kNone, false, got, expected.shown[p]);
    }
    map.AddTo(location);
  }

  static double Size(Readout::Rule rule, std::span<const double> values) {
    double size = 0;
    for (const double x : values)
      size = rule == Readout::Rule::kEach ? std::max(size, std::abs(x)) : size + x * x;
    return rule == Readout::Rule::kEach ? size
                                        : std::sqrt(size / static_cast<double>(values.size()));
  }

  // Where a readout is dark for a while, its unit is the next one that it shows, or else the last.
  static std::vector<double> Units(const Readout& readout, const std::vector<Shown>& shown) {
    std::vector<double> sizes;
    sizes.reserve(shown.size());
    for (const Shown& row : shown) {
      sizes.push_back(
          Size(readout.rule, std::vector<double>(row.begin() + readout.first,
                                                 row.begin() + readout.first + readout.count)));
    }
    const auto last_lit = std::find_if(sizes.rbegin(), sizes.rend(),
                                       [](double size) { return size > kLeastAllowed; });
    double unit = last_lit == sizes.rend() ? 0 : *last_lit;
    std::vector<double> units(sizes.size());
    for (int64_t p = std::ssize(sizes) - 1; p >= 0; --p) {
      const double near = *std::max_element(
          sizes.begin() + p, sizes.begin() + std::min(p + kUnitReach, std::ssize(sizes)));
      units[p] = unit = near > kLeastAllowed ? near : unit;
    }
    return units;
  }

  const Expected& ExpectedOf(const std::vector<int32_t>& text) {
    Expected& expected = expected_[text];
    if (!expected.shown.empty()) return expected;
    engine_->Reset();
    for (std::span rest(text); !rest.empty();) {
      HeldSignals::ThrowIfOneWaits();
      const std::span block = rest.first(std::min<size_t>(rest.size(), 2048));
      const std::vector<float> logits = engine_->Feed(block, Logits::kAll);
      for (auto row = logits.begin(); row != logits.end(); row += kProbeVocab)
        std::copy_n(row, kShown, expected.shown.emplace_back().begin());
      rest = rest.subspan(block.size());
    }
    for (const Readout& readout : probe_.readouts)
      expected.units.push_back(Units(readout, expected.shown));
    return expected;
  }

  std::optional<Finding> CompareReadout(const ReturnedLogits& returned, int64_t p,
                                        std::span<const float> row, const Readout& readout,
                                        const Shown& expected, double unit) {
    // Log-probabilities are logits less a constant, which one that is always 0 gives away.
    const auto got = [&](int64_t i) {
      return static_cast<double>(row[readout.first + i]) - row[kShown];
    };
    unit = std::max(unit, kLeastAllowed / readout.tolerance);
    WrongReadout wrong{returned.tokens, readout, p, returned.block_start,
                       std::vector<double>(readout.count)};
    for (int64_t i = 0; i < readout.count; ++i) {
      if (probe_.decided && !probe_.decided(returned.tokens, p, readout.first + i)) continue;
      wrong.excess[i] = (got(i) - expected[readout.first + i]) / unit;
    }
    const double nearness = Size(readout.rule, wrong.excess) / readout.tolerance;
    worst_ = std::max(worst_, nearness);
    if (nearness <= 1) return std::nullopt;
    const int64_t i =
        std::ranges::max_element(wrong.excess, {}, [](double x) { return std::abs(x); }) -
        wrong.excess.begin();
    const Location location{readout.shows,
                            p,
                            -1,
                            -1,
                            readout.first + i,
                            fmt::format("{:.3g}", got(i)),
                            fmt::format("{:.3g}", expected[readout.first + i]),
                            ""};
    return Finding{{location}, probe_.explain(wrong)};
  }

  Probe probe_;
  std::unique_ptr<Subject> engine_;
  std::map<std::vector<int32_t>, Expected> expected_;
  double worst_ = 0;
};

}  // namespace

std::unique_ptr<Comparison> ProbeComparison(Probe probe, const Model& model, const Knobs& knobs) {
  return std::make_unique<WithProbe>(std::move(probe), model, knobs);
}

}  // namespace lockstep
