// Operands for vdpbf16ps, which is two fused multiply-adds in a row, the upper halves first. A lane
// has column k in its upper half and k + 16 in its lower one, so the partial sums keep their order.
//
// The instruction flushes subnormals. So it is used only if every value is 0 or lies within 2^-50
// and 2^50. All products and sums are then multiples of 2^-114, and none overflows. No sum can be
// -0 either, so the sign of a weight of 0 does not matter.
#if defined(LOCKSTEP_KERNELS_CPU_BF16_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_BF16_PAIRS_INL_H_
#undef LOCKSTEP_KERNELS_CPU_BF16_PAIRS_INL_H_
#else
#define LOCKSTEP_KERNELS_CPU_BF16_PAIRS_INL_H_
#endif

#include <algorithm>

#include "base/files.h"
#include "kernels/cpu/sliced_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

// Highway 1.0.3 has no target with these instructions, so the compiler is not told of them.
HWY_INLINE __m512i PermuteBytes(__m512i indices, __m512i table) {
  asm("vpermb %1, %0, %0" : "+v"(indices) : "v"(table));
  return indices;
}
HWY_INLINE __m512i LookUpBytes(__m512i indices, const uint8_t* table_of_128) {
  asm("vpermi2b %2, %1, %0"
      : "+v"(indices)
      : "v"(_mm512_load_si512(table_of_128)), "v"(_mm512_load_si512(table_of_128 + 64)));
  return indices;
}

inline constexpr int kPairRange = 50;
// The codes of the scales that keep every value of e4m3 and e2m1 within that range.
inline constexpr int kLeastPairScale = 127 - (kPairRange - 9);
inline constexpr int kMostPairScale = 127 + (kPairRange - 9);

// The column of a group that each half of a lane holds.
constexpr int ColumnOfHalf(int half) { return half / 2 + (half % 2 == 0 ? 16 : 0); }

template <typename T, size_t kSize = 64 / sizeof(T)>
struct alignas(64) Table : std::array<T, kSize> {
  template <typename Entry>
  constexpr explicit Table(Entry entry) : std::array<T, kSize>{} {
    for (size_t i = 0; i < kSize; ++i) (*this)[i] = static_cast<T>(entry(static_cast<int>(i)));
  }
  HWY_INLINE __m512i Loaded() const { return _mm512_load_si512(this->data()); }
};

constexpr uint32_t Bf16Bits(float value) { return std::bit_cast<uint32_t>(value) >> 16; }

// Whether every unsigned value of type T in `bytes`, with only the bits of `mask`, lies within the
// limits, or is 0 where `or_zero` allows that.
template <typename T>
HWY_INLINE bool AllWithin(Bytes bytes, T mask, T least, T most, bool or_zero) {
  const hn::Repartition<T, Floats> d;
  const auto lower_by = hn::Set(d, or_zero ? 1 : 0);
  auto lowest = hn::Set(d, least), highest = lowest;
  const auto take = [&](__m512i raw) HWY_ATTR {
    const auto values = hn::And(hn::Vec<decltype(d)>{raw}, hn::Set(d, mask));
    lowest = hn::Min(lowest, hn::Sub(values, lower_by));
    highest = hn::Max(highest, values);
  };
  size_t i = 0;
  for (; i + 64 <= bytes.size(); i += 64) take(_mm512_loadu_si512(&bytes[i]));
  take(_mm512_mask_loadu_epi8(hn::Set(d, least).raw, (uint64_t{1} << (bytes.size() - i)) - 1,
                              bytes.data() + i));
  return hn::AllFalse(d, hn::Or(hn::Lt(lowest, hn::Sub(hn::Set(d, least), lower_by)),
                                hn::Gt(highest, hn::Set(d, most))));
}

HWY_INLINE bool AllBf16Within(Bytes bytes) {
  return AllWithin<uint16_t>(bytes, 0x7FFF, (127 - kPairRange) << 7, (127 + kPairRange) << 7, true);
}

template <Format kWeights>
struct Bf16Operands {
  static constexpr Format kFormat = kWeights;
  static constexpr int64_t kVectorCols = kGroup;
  static constexpr int64_t kMostFusedRows = 2;

  static HWY_INLINE bool Holds(const float* x, int64_t cols) {
    auto any = hn::Zero(kU32);
    for (int64_t k = 0; k < cols; k += kLanes) any = hn::Or(any, hn::BitCast(kU32, Load(x + k)));
    return _mm512_test_epi32_mask(any.raw, _mm512_set1_epi32(0xFFFF)) == 0 &&
           AllBf16Within(BytesOf(std::span(x, cols)));
  }
  static HWY_INLINE bool Holds(const Matrix& band) {
    if (kFormat == Format::kBf16) return AllBf16Within(Bytes(band.values, band.value_bytes()));
    return AllWithin<uint8_t>(Bytes(band.scales, band.scale_bytes()), 0xFF, kLeastPairScale,
                              kMostPairScale, false);
  }

  static HWY_INLINE Vec Input(const float* x) {
    const auto lower = hn::ShiftRight<16>(hn::BitCast(kU32, Load(x + kLanes)));
    return hn::Or(Load(x), hn::BitCast(kF, lower));
  }

  // For each of two groups: what to take from fp8's exponents, or the 16 values of fp4 twice.
  struct TwoScales {
    __m512i low, high;
  };
  static HWY_INLINE TwoScales Scales(const WeightRow<kFormat>& row, uint64_t col) {
    static constexpr Table<uint32_t, 256> kLowered(
        [](int scale) { return std::max(kMostPairScale - scale, 0) * 0x00800080; });
    static constexpr Table<uint16_t, 256 * 16> kScaled([](int i) {
      return Bf16Bits(kE2m1[i % 16] * kE8m0[std::clamp(i / 16, kLeastPairScale, kMostPairScale)]);
    });
    const auto of_group = [&](uint64_t group) HWY_ATTR {
      if constexpr (kFormat == Format::kBf16) return _mm512_setzero_si512();
      const size_t scale = row.scales[group];
      if constexpr (kFormat == Format::kFp8) return _mm512_set1_epi32(int(kLowered[scale]));
      return _mm512_maskz_broadcast_i64x4(
          0xFF, _mm256_load_si256(reinterpret_cast<const __m256i*>(&kScaled[16 * scale])));
    };
    return {of_group(col / kGroup), of_group(col / kGroup + 1)};
  }

  static HWY_INLINE Pair Weights(const WeightRow<kFormat>& row, uint64_t col, TwoScales scales) {
    const TwoScales bits = kFormat == Format::kFp8   ? FromE4m3(row.values + col, scales)
                           : kFormat == Format::kFp4 ? FromE2m1(row.values + col / 2, scales)
                                                     : FromBf16(row.values + 2 * col);
    return {{_mm512_castsi512_ps(bits.low)}, {_mm512_castsi512_ps(bits.high)}};
  }

  static HWY_INLINE Vec MulAdd(Vec w, Vec x, Vec sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(w.raw), "v"(x.raw));
    return sum;
  }

 private:
  // The tables have each value at the largest scale, and -0 for 0, where a subtraction saturates.
  static HWY_INLINE TwoScales FromE4m3(const uint8_t* codes, TwoScales lower_by) {
    static constexpr auto kBits = [](int code) {
      return code == 0 ? 0x8000 : Bf16Bits(kE4m3[std::min(code, 0x7E)] * kE8m0[kMostPairScale]);
    };
    static constexpr Table<uint8_t, 128> kLowBytes([](int code) { return kBits(code) & 0xFF; });
    static constexpr Table<uint8_t, 128> kHighBytes([](int code) { return kBits(code) >> 8; });
    // Interleaving takes the first 8 bytes of each 16 for one vector, and the rest for the other.
    static constexpr Table<uint8_t> kOrder(
        [](int i) { return i % 16 / 8 * 32 + ColumnOfHalf(i / 16 * 8 + i % 8); });
    const __m512i ordered = PermuteBytes(kOrder.Loaded(), _mm512_loadu_si512(codes));
    const __m512i low = LookUpBytes(ordered, kLowBytes.data());
    const __m512i high = _mm512_ternarylogic_epi32(LookUpBytes(ordered, kHighBytes.data()), ordered,
                                                   _mm512_set1_epi8(-0x80), 0xF8);  // a | b & c
    return {_mm512_subs_epi16(_mm512_unpacklo_epi8(low, high), lower_by.low),
            _mm512_subs_epi16(_mm512_unpackhi_epi8(low, high), lower_by.high)};
  }

  // Each half of a lane gets its column's byte from both groups, and shifts one code to the bottom.
  static HWY_INLINE TwoScales FromE2m1(const uint8_t* codes, TwoScales values) {
    static constexpr Table<uint8_t> kOrder(
        [](int i) { return i % 2 * 16 + ColumnOfHalf(i / 2) / 2; });
    static constexpr Table<uint16_t> kFirst([](int i) { return ColumnOfHalf(i) % 2 * 4; });
    static constexpr Table<uint16_t> kSecond([](int i) { return ColumnOfHalf(i) % 2 * 4 + 8; });
    const __m512i both = PermuteBytes(
        kOrder.Loaded(),
        _mm512_castsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes))));
    return {_mm512_permutexvar_epi16(_mm512_srlv_epi16(both, kFirst.Loaded()), values.low),
            _mm512_permutexvar_epi16(_mm512_srlv_epi16(both, kSecond.Loaded()), values.high)};
  }

  static HWY_INLINE TwoScales FromBf16(const uint8_t* bytes) {
    static constexpr Table<uint16_t> kOrder(ColumnOfHalf);
    return {_mm512_permutexvar_epi16(kOrder.Loaded(), _mm512_loadu_si512(bytes)),
            _mm512_permutexvar_epi16(kOrder.Loaded(), _mm512_loadu_si512(bytes + 64))};
  }
};

#endif

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
