#include "model/quantiser.h"

#include <vector>

#include "base/error.h"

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
  const size_t group = GroupSize(q);
  const uint8_t* scales = packed + CodeBytes(q, std::ssize(values));
  for (size_t first = 0; first < values.size(); first += group) {
    const float scale = ScaleValue(q, *scales++);
    if (q == Quantiser::kQ8) {
      for (size_t i = first; i < first + group; ++i) values[i] = scale * kE4m3[packed[i]];
    } else {
      for (size_t i = first; i < first + group; i += 2) {
        values[i] = scale * kE2m1[packed[i / 2] & 0xF];
        values[i + 1] = scale * kE2m1[packed[i / 2] >> 4];
      }
    }
  }
}

void QuantiseRow(Quantiser q, std::span<float> values) {
  std::vector<uint8_t> packed(PackedBytes(q, std::ssize(values)));
  PackRow(q, values, packed.data());
  UnpackRow(q, packed.data(), values);
}

}  // namespace lockstep
