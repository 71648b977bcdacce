#include "reference/sums.h"

#include <cmath>
#include <numeric>

#include "model/test_models.h"

namespace lockstep::reference {
namespace {

TEST(ReferenceSums, EveryCodeHasItsValueInEveryColumn) {
  for (const Format format : {Format::kBf16, Format::kFp8, Format::kFp4}) {
    for (const int64_t cols : {96, 256}) {
      const std::vector<uint8_t> scales = {120, 3, 200, 127, 0, 126, 130, 99};
      for (int code = 0; code < 256; ++code) {
        std::vector<uint8_t> values(2 * cols);
        const Matrix w{format, 1, cols, values.data(), scales.data()};
        values[code % w.row_bytes()] = code;
        std::vector<float> x(cols), row(cols);
        std::iota(x.begin(), x.end(), 1);
        w.ReadRow(0, row);
        const float expected = Dot(row, x);
        EXPECT_TRUE(std::isnan(expected) ? std::isnan(Dot(w, 0, x)) : Dot(w, 0, x) == expected)
            << code;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::reference
