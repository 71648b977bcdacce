#include "kernels/cpu/extensions.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include <bit>
#include <cmath>

#include "model/maths.h"
#include "model/random.h"

namespace lockstep::cpu {
namespace {

[[gnu::target("avx512f")]] float PairDot(uint32_t a, uint32_t b, float sum) {
  __m512 sums = _mm512_set1_ps(sum);
  asm("vdpbf16ps %2, %1, %0"
      : "+v"(sums)
      : "v"(_mm512_set1_epi32(static_cast<int>(a))), "v"(_mm512_set1_epi32(static_cast<int>(b))));
  return _mm512_cvtss_f32(sums);
}

// Terms of very different sizes show the order of the two sums, and the rounding of each.
bool PairDotIsExact() {
  Random random(0, "vdpbf16ps");
  const auto draw = [&] {
    return std::ldexp(random.Bell(), static_cast<int>(random.Between(-8, 8)));
  };
  const auto pair = [](float upper, float lower) {
    return std::bit_cast<uint32_t>(upper) | std::bit_cast<uint32_t>(lower) >> 16;
  };
  for (int trial = 0; trial < 256; ++trial) {
    const float a = Bf(draw()), b = Bf(draw()), c = Bf(draw()), d = Bf(draw()), sum = draw();
    if (PairDot(pair(a, c), pair(b, d), sum) != std::fma(c, d, std::fma(a, b, sum))) return false;
  }
  return true;
}

}  // namespace

Extensions SupportedExtensions() {
  static const Extensions supported = {
      __builtin_cpu_supports("avx512vnni") != 0,
      __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16") &&
          __builtin_cpu_supports("avx512vbmi") && PairDotIsExact()};
  return supported;
}

bool Bf16IsFast() { return __builtin_cpu_is("amd") != 0; }

}  // namespace lockstep::cpu

#else

namespace lockstep::cpu {

Extensions SupportedExtensions() { return {}; }
bool Bf16IsFast() { return false; }

}  // namespace lockstep::cpu

#endif
