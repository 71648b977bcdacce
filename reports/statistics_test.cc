#include "reports/statistics.h"

#include <cmath>

#include "model/random.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(Statistics, IntervalsAreThoseOfTheSignTest) {
  const Interval nine = MedianInterval({9, 1, 8, 2, 7, 3, 6, 4, 5}, 0.95);
  EXPECT_EQ(std::tie(nine.low, nine.median, nine.high), std::tuple(2, 5, 8));
  EXPECT_NEAR(nine.confidence, 1 - 20.0 / 512, 1e-12);
  const Interval four = MedianInterval({4, 1, 3, 2}, 0.95);
  EXPECT_EQ(std::tie(four.low, four.median, four.high), std::tuple(1, 2.5, 4));
  EXPECT_NEAR(four.confidence, 0.875, 1e-12);
  EXPECT_EQ(MedianInterval({7}, 0.95).confidence, 0);
}

// Mostly a few percent, and now and then much slower.
double NoisyRate(Random& random) {
  return std::exp(0.04 * random.Bell()) / (random.Below(8) == 0 ? 1 + std::abs(random.Bell()) : 1);
}

std::map<Change, int> GateOutcomes(double true_ratio) {
  Random random(1);
  std::map<Change, int> outcomes;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> candidate, baseline;
    Change change = Change::kUndecided;
    while (change == Change::kUndecided && candidate.size() < 200) {
      candidate.push_back(true_ratio * NoisyRate(random));
      baseline.push_back(NoisyRate(random));
      change = ClassifyChange(RatioInterval(candidate, baseline, kGateConfidence), 0.05);
    }
    ++outcomes[change];
  }
  return outcomes;
}

TEST(Statistics, LookingAfterEveryPairFindsChangesAndInventsNone) {
  EXPECT_EQ(GateOutcomes(1)[Change::kSame], 200);
  EXPECT_EQ(GateOutcomes(0.9)[Change::kSlower], 200);
  EXPECT_EQ(GateOutcomes(1.11)[Change::kFaster], 200);
}

TEST(Statistics, FewPairsDecideNothing) {
  const std::vector<double> slow(8, 1), fast(8, 2);
  EXPECT_EQ(ClassifyChange(RatioInterval(slow, fast, kGateConfidence), 0.05), Change::kUndecided);
}

TEST(Statistics, TheFrontHasNoBeatenPoint) {
  const std::vector<Tradeoff> points = {{5, 3}, {1, 1}, {2, 1}, {5, 4}, {4, 9}, {6, 9}};
  EXPECT_THAT(Front(points), ElementsAre(2, 0, 5));
}

}  // namespace

}  // namespace lockstep
