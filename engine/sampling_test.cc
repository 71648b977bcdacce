#include "engine/sampling.h"

#include <cmath>

#include "model/maths.h"
#include "model/random.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

// Holds the shares of 20,000 draws to `expected`: within four standard deviations, and 0 exactly.
void ExpectShares(const std::vector<float>& logits, const Sampling& sampling,
                  const std::vector<double>& expected) {
  constexpr int kDraws = 20'000;
  std::vector<double> counts(logits.size());
  for (int position = 0; position < kDraws; ++position)
    ++counts[ChooseToken(logits, sampling, position)];
  for (size_t i = 0; i < counts.size(); ++i) {
    const double p = expected[i];
    EXPECT_NEAR(counts[i] / kDraws, p, 4 * std::sqrt(p * (1 - p) / kDraws)) << "token " << i;
  }
}

TEST(Sampling, GreedyTakesTheFirstOfTheHighest) {
  EXPECT_EQ(ChooseToken(std::array{1.F, 3.F, 3.F, -kInfinity}, {}, 0), 1);
}

TEST(Sampling, FollowsTheSoftmaxWithinTopKAndTopP) {
  const std::vector<float> logits = {std::log(.1F), std::log(.4F), -kInfinity, std::log(.2F),
                                     std::log(.3F)};
  ExpectShares(logits, {1}, {.1, .4, 0, .2, .3});
  ExpectShares(logits, {0.5}, {1. / 30, 16. / 30, 0, 4. / 30, 9. / 30});
  ExpectShares(logits, {1, 2}, {0, 4. / 7, 0, 0, 3. / 7});
  ExpectShares(logits, {1, 0, 0.75}, {0, 4. / 9, 0, 2. / 9, 3. / 9});
  ExpectShares(logits, {1, 3, 0.75}, {0, 4. / 7, 0, 0, 3. / 7});  // 0.75 of the three is 0.675.
  ExpectShares(logits, {1, 0, 0}, {0, 1, 0, 0, 0});
  ExpectShares(logits, {1e-40}, {0, 1, 0, 0, 0});
  ExpectShares({2, 2, 2, 2}, {1, 0, 0.5}, {.5, .5, 0, 0});
}

// Users keep seeds, so a change of these tokens is a change of the arithmetic.
TEST(Sampling, ASeedGivesTheSameTokensOnEveryMachine) {
  Random random(1);
  std::vector<float> logits(1000);
  for (float& logit : logits) logit = 2 * random.Bell();
  const auto draws = [&](uint64_t seed) {
    std::vector<int32_t> tokens(6);
    for (int i = 0; i < 6; ++i) tokens[i] = ChooseToken(logits, {0.9, 500, 0.8, seed}, i);
    return tokens;
  };
  EXPECT_THAT(draws(7), ElementsAre(676, 782, 959, 504, 696, 251));
  EXPECT_NE(draws(7), draws(8));
}

TEST(Sampling, RefusesWhatIsNotANumber) {
  EXPECT_REFUSED(ChooseToken(std::array{1.F, std::nanf("")}, {}, 5), "position 5 are not finite");
  EXPECT_REFUSED(ChooseToken(std::array{kInfinity}, {1}, 5), "not finite");
  EXPECT_REFUSED(CheckSampling({std::nan("")}), "temperature");
  EXPECT_REFUSED(CheckSampling({1, -1}), "top_k");
  EXPECT_REFUSED(CheckSampling({1, 0, 1.5}), "top_p");
}

}  // namespace
}  // namespace lockstep
