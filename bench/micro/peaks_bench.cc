// What one core can do at best.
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
constexpr int64_t kChains = 12;  // Enough to hide the latency, and few enough for 16 registers.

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
    _Pragma("GCC unroll 12") for (auto& sum : sums) {     \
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

#else

void Fma128() { LOCKSTEP_PEAK_LOOP(float32x4_t, vfmaq_f32(sum, a, a)) }
void Bytes128() {
  LOCKSTEP_PEAK_LOOP(int16x8_t,
                     vmlal_high_s8(sum, vreinterpretq_s8_s16(a), vreinterpretq_s8_s16(a)))
}

#endif

// A word of each cache line, in several streams at once.
void ReadAll(const std::vector<uint64_t>& words) {
  constexpr size_t kStreams = 4;
  const size_t part = words.size() / kStreams;
  uint64_t sum = 0;
  for (size_t i = 0; i < part; i += 8) {
    for (size_t stream = 0; stream < kStreams; ++stream) sum += words[stream * part + i];
  }
  benchmark::DoNotOptimize(sum);
}

}  // namespace

TimedTask FmaPeak() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return {Fma512, 16 * kChains * kPeakRounds};
  return {Fma256, 8 * kChains * kPeakRounds};
#else
  return {Fma128, 4 * kChains * kPeakRounds};
#endif
}

TimedTask BytePeak() {
#if defined(__x86_64__)
  return {Bytes256, 32 * kChains * kPeakRounds};
#else
  return {Bytes128, 8 * kChains * kPeakRounds};
#endif
}

TimedTask Bandwidth() {
  constexpr size_t kWords = (size_t{1} << 27) + 4096;
  static const std::vector<uint64_t> words(kWords, 1);
  return {[] { ReadAll(words); }, 8 * kWords};
}

}  // namespace lockstep
