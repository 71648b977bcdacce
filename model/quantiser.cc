#include "model/quantiser.h"

#include <vector>

#include "model/error.h"

namespace lockstep {

void PackRow(Quantiser q, std::span<const float> values, uint8_t* packed) {
  const int64_t width = std::ssize(values);
  const int64_t group = GroupSize(q);
  LOCKSTEP_ASSERT(width % group == 0);
  uint8_t* scales = packed + CodeBytes(q, width);
  for (int64_t first = 0; first < width; first += group) {
    float peak = 0;
    for (const float x : values.subspan(first, group)) peak = std::max(peak, std::abs(x));
    *scales = ScaleCode(q, peak);
    const float scale = ScaleValue(q, *scales++);
    if (q == Quantiser::kQ8) {
      for (int64_t i = first; i < first + group; ++i) packed[i] = EncodeE4m3(values[i] / scale);
    } else {
      for (int64_t i = first; i < first + group; i += 2) {
        packed[i / 2] = EncodeE2m1(values[i] / scale) | EncodeE2m1(values[i + 1] / scale) << 4;
      }
    }
  }
}

void UnpackRow(Quantiser q, const uint8_t* packed, std::span<float> values) {
  const int64_t width = std::ssize(values);
  const uint8_t* scales = packed + CodeBytes(q, width);
  for (int64_t first = 0; first < width; first += GroupSize(q)) {
    const float scale = ScaleValue(q, *scales++);
    for (int64_t i = first; i < first + GroupSize(q); ++i) {
      values[i] = scale * (q == Quantiser::kQ8 ? kE4m3[packed[i]] : kE2m1[Nibble(packed, i)]);
    }
  }
}

void QuantiseRow(Quantiser q, std::span<float> values) {
  std::vector<uint8_t> packed(PackedBytes(q, std::ssize(values)));
  PackRow(q, values, packed.data());
  UnpackRow(q, packed.data(), values);
}

}  // namespace lockstep
