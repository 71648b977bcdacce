// The kernels with tails and edge cases of their own. tests/equality_test.cc covers the rest.
#include "kernels/cpu/cpu_backend.h"
#include "model/random.h"
#include "model/synth_weights.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

template <typename T>
Rows<T> RowsOf(std::vector<T>& values, int64_t width) {
  return {values.data(), std::ssize(values) / width, width, width};
}

// Floats as bits, so that -0 is not +0.
std::vector<uint32_t> BitsOf(const std::vector<float>& values) {
  std::vector<uint32_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), [](float x) { return std::bit_cast<uint32_t>(x); });
  return bits;
}

float StridedDot(const std::vector<float>& a, const float* b) {
  std::array<float, kStrides> sums{};
  for (size_t k = 0; k < a.size(); ++k) sums[k % 16] = std::fma(a[k], b[k], sums[k % 16]);
  for (size_t half = 8; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  std::vector<float> Draw(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random_.Bell();
    return values;
  }

  using Change =
      std::function<void(std::span<uint8_t> values, std::span<uint8_t> scales, std::span<float> x)>;

  void ExpectProduct(Matrix weight, int64_t tokens, const Change& change = nullptr) {
    // One byte off, as tensors in a file may be.
    std::vector<uint8_t> bytes = SyntheticWeight("w.weight", weight, 1);
    bytes.insert(bytes.begin(), 0);
    weight.values = bytes.data() + 1;
    weight.scales = weight.values + weight.value_bytes();
    std::vector<float> x = Draw(tokens * weight.cols);
    if (weight.quantised()) QuantiseRow(Quantiser::kQ8, x);
    if (change)
      change(std::span(bytes).subspan(1, weight.value_bytes()),
             std::span(bytes).subspan(1 + weight.value_bytes()), x);
    std::vector<float> got(tokens * weight.rows, kNan);
    backend_->Run(op::Product{weight, 1, false, RowsOf(x, weight.cols), RowsOf(got, weight.rows)});
    std::vector<float> expected(got.size());
    std::vector<float> row(weight.cols);
    for (int64_t r = 0; r < weight.rows; ++r) {
      weight.ReadRow(r, row);
      for (int64_t t = 0; t < tokens; ++t) {
        expected[t * weight.rows + r] = StridedDot(row, &x[t * weight.cols]);
      }
    }
    ASSERT_EQ(BitsOf(got), BitsOf(expected))
        << tokens << " x " << weight.cols << " x " << weight.rows;
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(GetParam(), 3);
  Random random_{7};
};

TEST_P(KernelTest, ProductsHaveOneOrderAtEveryTail) {
  for (const Format format : {Format::kF32, Format::kBf16, Format::kFp8, Format::kFp4}) {
    for (const int64_t tokens : {1, 2, 3, 4, 5, 7, 8, 13, 25, 49}) {
      ExpectProduct({format, random_.Between(1, 70), kGroup * random_.Between(1, 5)}, tokens);
    }
    ExpectProduct({format, 35, 64}, 200);
    ExpectProduct({format, 5, 5152}, 1);
    ExpectProduct({format, 5, 5152}, 17);
  }
}

TEST_P(KernelTest, ProductsInWholeBandsHaveThatOrderWithEveryCode) {
  for (const Format format : {Format::kF32, Format::kBf16, Format::kFp8, Format::kFp4}) {
    const auto every_code = [&](auto values, auto /*scales*/, auto x) {
      for (float& value : x) value = Bf(value);
      for (uint8_t& code : Matrix{format}.quantised() ? values : values.first(0)) {
        code = static_cast<uint8_t>(random_.Below(256));
        if (format == Format::kFp8 && (code & 0x7F) == 0x7F) code &= 0x80;
      }
    };
    for (const int64_t tokens : {1, 2, 3, 4, 5, 7, 25})
      ExpectProduct({format, 8 * random_.Between(1, 9), 64 * random_.Between(1, 40)}, tokens,
                    every_code);
    ExpectProduct({format, 8, 8192}, 44, every_code);  // More of x than is taken at once.
  }
}

TEST_P(KernelTest, ProductsKeepSubnormalsAndTheLastBitsOfX) {
  for (const Format format : {Format::kBf16, Format::kFp8, Format::kFp4}) {
    for (const auto& exponents : {std::pair{-41, -40},
                                  {-42, -90},
                                  {-100, -30},
                                  {-127, 20},
                                  {20, -130},
                                  {41, 45},
                                  {42, 0},
                                  {0, 60}}) {
      const auto rescale = [&](auto values, auto scales, auto x) {
        std::ranges::fill(scales.last(scales.size() / 2), 127 + exponents.first);
        for (size_t i = values.size() / 2; format == Format::kBf16 && i < values.size(); i += 2)
          values[i + 1] = (127 + exponents.first) / 2;
        for (float& value : x) value = Bf(std::ldexp(value, exponents.second));
      };
      for (const int64_t tokens : {1, 4}) ExpectProduct({format, 64, 128}, tokens, rescale);
    }
    ExpectProduct({format, 64, 128}, 4, [](auto /*values*/, auto /*scales*/, auto x) {
      for (float& value : x) value = Bf(value);
      x.back() = 1 + 0x1p-9F;
    });
  }
}

TEST_P(KernelTest, Q8AgreesWithTheScalarOneOnTiesAndExtremes) {
  constexpr int64_t kWidth = 3 * kGroup;
  std::vector<float> values(120 * kWidth);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    // Few bits, so that many lie halfway between two codes.
    const int exponent = static_cast<int>(i / kWidth * 2 - 140 - random_.Below(4) * (i % 5));
    values[i] = std::ldexp(static_cast<float>(random_.Between(-48, 48)), exponent);
  }

  std::vector<float> got(values.size());
  backend_->Run(op::Quantise{RowsOf(values, kWidth), RowsOf(got, kWidth)});
  QuantiseRow(Quantiser::kQ8, values);
  EXPECT_EQ(BitsOf(got), BitsOf(values));
}

TEST_P(KernelTest, EqualScoresGoToTheLowerRow) {
  constexpr int64_t kRowBytes = PackedBytes(Quantiser::kQ4k, kGroup);
  std::vector<uint8_t> keys(2000 * kRowBytes);
  for (int64_t row = 0; row < 2000; ++row) {
    const float value = row == 1500 || row == 1999 ? 2 : 1;
    PackRow(Quantiser::kQ4k, std::vector(kGroup, value), &keys[row * kRowBytes]);
  }
  std::vector<uint8_t> queries(keys.begin(), keys.begin() + 3 * kRowBytes);
  std::vector<float> weights = {1, 1, -1};
  const std::vector<int32_t> visible = {2, 1999, 2000};
  std::vector<int32_t> picks(9);
  std::vector<float> margins(9);
  backend_->Run(op::Pick{RowsOf(queries, kRowBytes), RowsOf(weights, 1), RowsOf(keys, kRowBytes),
                         kGroup, visible.data(), op::Pick::Candidates::kIgnore, 1, op::IdsOut{},
                         RowsOf(picks, 3), RowsOf(margins, 3)});
  EXPECT_THAT(picks, ElementsAre(0, 1, -1, 0, 1, 1500, 0, 1, 2));
  EXPECT_EQ(margins[0], kInfinity);
  EXPECT_EQ(margins[3], 0);
}

INSTANTIATE_TEST_SUITE_P(Isas, KernelTest, testing::ValuesIn(AvailableIsas()),
                         [](const auto& isa) { return isa.param; });

TEST(HostMemoryDeathTest, GrowsInPlaceAndFaultsBeyondWhatIsCommitted) {
  const auto backend = MakeCpuBackend("best", 1);
  const auto memory = backend->Reserve(1 << 30);
  volatile uint8_t* const data = memory->data();
  memory->Commit(1);
  data[0] = 7;
  EXPECT_DEATH(data[1 << 20] = 1, "");
  memory->Commit(2 << 20);
  data[1 << 20] = 1;
  EXPECT_EQ(memory->data()[0], 7);
}

}  // namespace
}  // namespace lockstep
