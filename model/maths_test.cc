#include "model/maths.h"

#include "model/random.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(Maths, ExpIsWithinTwoUlpsAndSaturates) {
  for (int step = -8700; step <= 8800; step += 7) {
    const float x = static_cast<float>(step) / 100;
    const double exact = std::exp(static_cast<double>(x));
    ASSERT_NEAR(Exp(x) / exact, 1, 0x1p-22) << x;
    ASSERT_NEAR(Exp(static_cast<double>(x)) / exact, 1, 1e-14) << x;
  }
  EXPECT_EQ(Exp(0.F), 1);
  EXPECT_EQ(Exp(-kInfinity), 0);
  EXPECT_EQ(Exp(89.F), kInfinity);
  EXPECT_TRUE(std::isnan(Exp(kNan)));
}

TEST(Maths, LogAndSoftplusFollowTheSystemsLibrary) {
  for (int step = -600; step <= 600; ++step) {
    const double x = step / 16.0;
    ASSERT_NEAR(Log(std::exp(x)), x, 1e-13);
    ASSERT_NEAR(Softplus(x) / std::log1p(std::exp(x)), 1, 1e-13) << x;
    ASSERT_NEAR(Softplus(static_cast<float>(x)) / std::log1p(std::exp(x)), 1, 1e-6) << x;
  }
}

TEST(Maths, CosAndSinHoldOutToTheLongestContext) {
  Random random(1);
  for (int i = 0; i < 5000; ++i) {
    const double angle = std::ldexp(static_cast<double>(random.Below(kMaxContext)), -(i % 30));
    ASSERT_NEAR(CosSinOf(angle).cos, std::cos(angle), 1e-14) << angle;
    ASSERT_NEAR(CosSinOf(angle).sin, std::sin(angle), 1e-14) << angle;
  }
}

TEST(Maths, RandomIsSplitMix64) {
  Random random(0);
  EXPECT_EQ(random.Bits(), 0xE220A8397B1DCDAF);
  EXPECT_EQ(random.Bits(), 0x6E789E6AA1B965F4);
  EXPECT_NE(Random(0, "one").Bits(), Random(0, "two").Bits());
}

}  // namespace
}  // namespace lockstep
