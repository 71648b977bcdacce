#include "model/formats.h"

#include "model/quantiser.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

// Every code stands for itself, and every midpoint goes to the even one of its neighbours.
void ExpectNearestEven(std::span<const float> grid, uint8_t (*encode)(float), int sign_bit) {
  for (int code = 1; code < std::ssize(grid); ++code) {
    const float middle = (grid[code - 1] + grid[code]) / 2;
    EXPECT_EQ(encode(grid[code]), code);
    EXPECT_EQ(encode(-grid[code]), code | sign_bit);
    EXPECT_EQ(encode(middle), code & ~1);
    EXPECT_EQ(encode(std::nextafter(middle, 0.F)), code - 1);
    EXPECT_EQ(encode(std::nextafter(middle, kInfinity)), code);
  }
  EXPECT_EQ(encode(1e30F), grid.size() - 1);
  EXPECT_EQ(encode(-1e-30F), 0);
}

TEST(Formats, E4m3RoundsToNearestEven) {
  EXPECT_EQ(kE4m3[1], 0x1p-9F);
  EXPECT_EQ(kE4m3[126], 448);
  ExpectNearestEven(std::span(kE4m3).first(127), EncodeE4m3, 0x80);
}

TEST(Formats, E2m1RoundsToNearestEven) {
  ExpectNearestEven(std::span(kE2m1).first(8), EncodeE2m1, 8);
}

TEST(Formats, Bfloat16RoundsTiesToEven) {
  EXPECT_EQ(Bf(257), 256);
  EXPECT_EQ(Bf(259), 260);
  EXPECT_EQ(Bf(-257.01F), -258);
  EXPECT_TRUE(std::isnan(Bf(kNan)));
}

TEST(Formats, QuantisersStoreNoNegativeZero) {
  for (const Quantiser q : {Quantiser::kQ8, Quantiser::kQ4k, Quantiser::kQ4c}) {
    std::vector<float> values(kGroup, -1e-20F);
    values[0] = values[16] = 6;
    QuantiseRow(q, values);
    EXPECT_EQ(values[0], 6);
    EXPECT_EQ(std::bit_cast<uint32_t>(values[1]), 0);
  }
}

}  // namespace
}  // namespace lockstep
