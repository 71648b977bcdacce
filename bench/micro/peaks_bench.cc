// What one core can do at best.
#include <array>
#include <span>
#include <vector>

#include "bench/micro/side_by_side.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace lockstep {
namespace {

constexpr int64_t kPeakRounds = 2'000'000;
constexpr int64_t kChains = 14;  // Enough to hide the latency, and few enough for 16 registers.

// The empty assembly keeps each step in a register, and from being merged with another.
#if defined(__x86_64__)
#define LOCKSTEP_KEEP(value) asm volatile("" : "+x"(value))
#else
#define LOCKSTEP_KEEP(value) asm volatile("" : "+w"(value))
#endif
#define LOCKSTEP_PEAK_LOOP(Vector, step)                  \
  Vector a{};                                             \
  Vector sums[kChains] = {};                              \
  for (int64_t round = 0; round < kPeakRounds; ++round) { \
    _Pragma("GCC unroll 14") for (auto& sum : sums) {     \
      LOCKSTEP_KEEP(a);                                   \
      sum = step;                                         \
      LOCKSTEP_KEEP(sum);                                 \
    }                                                     \
  }

#if defined(__x86_64__)

[[gnu::target("avx512f")]] void Fma512() { LOCKSTEP_PEAK_LOOP(__m512, _mm512_fmadd_ps(a, a, sum)) }
[[gnu::target("avx2,fma")]] void Fma256() { LOCKSTEP_PEAK_LOOP(__m256, _mm256_fmadd_ps(a, a, sum)) }
// Sums that stay 16 bits wide, which is twice the peak of the usual 32-bit ones.
[[gnu::target("avx2")]] void Bytes256() {
  LOCKSTEP_PEAK_LOOP(__m256i, _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, a)))
}
[[gnu::target("avx512bw")]] void Bytes512() {
  LOCKSTEP_PEAK_LOOP(__m512i, _mm512_add_epi16(sum, _mm512_maddubs_epi16(a, a)))
}
[[gnu::target("avx512vnni")]] void Vnni512() {
  LOCKSTEP_PEAK_LOOP(__m512i, _mm512_dpbusd_epi32(sum, a, a))
}
[[gnu::target("avx512bf16")]] void Pairs512() {
  LOCKSTEP_PEAK_LOOP(
      __m512, _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(a)))
}

#else

void Fma128() { LOCKSTEP_PEAK_LOOP(float32x4_t, vfmaq_f32(sum, a, a)) }
void Bytes128() {
  LOCKSTEP_PEAK_LOOP(int16x8_t,
                     vmlal_high_s8(sum, vreinterpretq_s8_s16(a), vreinterpretq_s8_s16(a)))
}

#endif

// The next part of a gibibyte. It is as short as a kernel's run, so both have as much luck with
// noise.
constexpr size_t kFarWords = (size_t{1} << 23) + 4096;
std::span<const uint64_t> FarWords() {
  constexpr size_t kParts = 16;
  static const std::vector<uint64_t> words(kParts * kFarWords, 1);
  static size_t turn = 0;
  return std::span(words).subspan(turn++ % kParts * kFarWords, kFarWords);
}

// A word of each cache line, in several streams at once, and with or without fetching ahead.
template <size_t kStreams, size_t kWordsAhead>
void ReadAll() {
  const std::span words = FarWords();
  const size_t part = words.size() / kStreams;
  uint64_t sum = 0;
  for (size_t i = 0; i < part; i += 8) {
#pragma GCC unroll 16
    for (size_t stream = 0; stream < kStreams; ++stream) {
      const uint64_t* const word = words.data() + stream * part + i;
      if (kWordsAhead > 0) __builtin_prefetch(word + kWordsAhead, 0, 2);
      sum += *word;
    }
  }
  benchmark::DoNotOptimize(sum);
}

TimedTask Loop(void (*run)(), int64_t macs_per_step) {
  return {run, static_cast<double>(macs_per_step * kChains * kPeakRounds), [] {}, 2};
}

}  // namespace

#if defined(__x86_64__)

TimedTask FmaPeak(std::string_view isa) {
  return isa.starts_with("avx512") ? Loop(Fma512, 16) : Loop(Fma256, 8);
}

TimedTask ProductPeak(std::string_view isa) {
  return isa == "avx512bf16" ? Loop(Pairs512, 32) : FmaPeak(isa);
}

TimedTask BytePeak(std::string_view isa) {
  return isa == "avx512"             ? Loop(Bytes512, 64)
         : isa.starts_with("avx512") ? Loop(Vnni512, 64)
                                     : Loop(Bytes256, 32);
}

#else

TimedTask FmaPeak(std::string_view /*isa*/) { return Loop(Fma128, 4); }
TimedTask ProductPeak(std::string_view isa) { return FmaPeak(isa); }
TimedTask BytePeak(std::string_view /*isa*/) { return Loop(Bytes128, 8); }

#endif

// Which way is fastest depends on the CPU. They take turns, and the best counts.
TimedTask Bandwidth() {
  static constexpr std::array kWays = {ReadAll<4, 0>, ReadAll<4, 256>, ReadAll<8, 256>,
                                       ReadAll<8, 128>, ReadAll<2, 0>};
  return {[turn = size_t{0}]() mutable { kWays[turn++ % kWays.size()](); }, 8 * kFarWords, [] {},
          kWays.size()};
}

void EmptyCaches() {
  for (int i = 0; i < 4; ++i) ReadAll<4, 0>();
}

}  // namespace lockstep
