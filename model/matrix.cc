#include "model/matrix.h"

#include "base/error.h"

namespace lockstep {

void Matrix::ReadRow(int64_t row, std::span<float> out) const {
  LOCKSTEP_ASSERT(row >= 0 && row < rows && std::ssize(out) == cols);
  const uint8_t* const bytes = RowValues(row);
  if (format == Format::kF32) {
    std::memcpy(out.data(), bytes, out.size_bytes());
    return;
  }
  if (format == Format::kBf16) {
    for (size_t col = 0; col < out.size(); ++col) out[col] = DecodeBf16(bytes + 2 * col);
    return;
  }
  const int64_t grouped = cols / kGroup * kGroup;
  const uint8_t* const scale_codes = RowScales(row);
  for (int64_t first = 0; first < grouped; first += kGroup) {
    const float scale = kE8m0[scale_codes[first / kGroup]];
    if (format == Format::kFp4) {
      for (int64_t i = 0; i < kGroup / 2; ++i) {
        out[first + 2 * i] = kE2m1[bytes[first / 2 + i] & 0xF] * scale;
        out[first + 2 * i + 1] = kE2m1[bytes[first / 2 + i] >> 4] * scale;
      }
    } else {
      for (int64_t i = 0; i < kGroup; ++i) out[first + i] = kE4m3[bytes[first + i]] * scale;
    }
  }
  for (int64_t col = grouped; col < cols; ++col) out[col] = At(row, col);
}

}  // namespace lockstep
