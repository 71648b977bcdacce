#include "reference/sums.h"

#include <cmath>
#include <numeric>

#include "model/test_models.h"

namespace lockstep::reference {
namespace {

// The first scale is the smallest, an ordinary one, the largest that each format's fast loop
// takes, the next after each, and NaN.
TEST(ReferenceSums, EveryCodeHasItsValueInEveryColumnAtAnyScale) {
  for (const Format format : {Format::kBf16, Format::kFp8, Format::kFp4}) {
    for (const uint8_t scale : {0, 120, 129, 130, 134, 135, 255}) {
      const std::vector<uint8_t> scales = {scale, 126};
      std::vector<float> x(2 * kGroup), row(x.size());
      std::iota(x.begin(), x.end(), 1);
      std::vector<uint8_t> values(2 * x.size());
      const Matrix w{format, 1, std::ssize(x), values.data(), scales.data()};
      for (int64_t at = 0; at < w.row_bytes(); ++at) {
        for (int code = 0; code < 256; ++code) {
          values[at] = code;
          w.ReadRow(0, row);
          const float expected = Dot(row, x);
          ASSERT_TRUE(std::isnan(expected) ? std::isnan(Dot(w, 0, x)) : Dot(w, 0, x) == expected)
              << "code " << code << " in byte " << at << ", with the scale " << int{scale};
        }
        values[at] = 0;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::reference
