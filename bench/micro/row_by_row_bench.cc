#include <algorithm>
#include <functional>
#include <queue>

#include "bench/micro/row_by_row.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define LOCKSTEP_VECTORS [[gnu::target("avx2,fma")]]
#else
#define LOCKSTEP_VECTORS
#endif

namespace lockstep {
namespace {

LOCKSTEP_VECTORS inline int32_t GroupDot(const int8_t* query, const int8_t* key) {
#if defined(__x86_64__)
  const __m256i q = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(query));
  const __m256i k = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(key));
  const __m256i eight = _mm256_madd_epi16(
      _mm256_maddubs_epi16(_mm256_abs_epi8(q), _mm256_sign_epi8(k, q)), _mm256_set1_epi16(1));
  const __m128i four =
      _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
  const __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
  return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32(two, 1)));
#else
  int32_t sum = 0;
  for (int64_t i = 0; i < kGroup; ++i) sum += query[i] * key[i];
  return sum;
#endif
}

// A jump on the sign would be mispredicted half of the time.
LOCKSTEP_VECTORS inline float Positive(float x) {
#if defined(__x86_64__)
  return _mm_cvtss_f32(_mm_max_ss(_mm_set_ss(x), _mm_setzero_ps()));
#else
  return std::fmax(x, 0.F);
#endif
}

}  // namespace

RowByRow::Unpacked::Unpacked(const op::PackedIn& rows, int64_t width) {
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 0; i < width; ++i)
      values.push_back(static_cast<int8_t>(2 * kE2m1[Nibble(rows[row], i)]));
    for (int64_t g = 0; g < width / kGroup; ++g)
      scales.push_back(kE8m0[rows[row][width / 2 + g]] / 2);
  }
}

RowByRow::RowByRow(const op::Pick& pick)
    : pick_(pick),
      queries_(pick.queries, pick.key_dim),
      keys_(pick.keys, pick.key_dim),
      picks_(pick.picks.count * pick.picks.width) {}

LOCKSTEP_VECTORS void RowByRow::Run() {
  const int64_t heads = pick_.head_weights.width;
  const int64_t groups = pick_.key_dim / kGroup;

  std::vector<float> weights(heads);
  for (int64_t i = 0; i < pick_.picks.count; ++i) {
    for (int64_t h = 0; h < heads; ++h)
      weights[h] = Bf(pick_.head_weights[i][h] * InverseRoot<float>(pick_.key_dim * heads));
    // The worst on top, where of equal scores the later key is the worse.
    std::priority_queue<std::pair<float, int32_t>, std::vector<std::pair<float, int32_t>>,
                        std::greater<>>
        best;
    float least = -kInfinity;
    for (int32_t key = 0; key < pick_.visible[i]; ++key) {
      float score = 0;
      for (int64_t h = 0; h < heads; ++h) {
        float dot = 0;
        for (int64_t q = (i * heads + h) * groups, k = key * groups; k < (key + 1) * groups;
             ++q, ++k) {
          const int32_t whole = GroupDot(&queries_.values[q * kGroup], &keys_.values[k * kGroup]);
          dot = std::fma(static_cast<float>(whole), queries_.scales[q] * keys_.scales[k], dot);
        }
        score = std::fma(weights[h], Positive(dot), score);
      }
      if (score <= least) continue;
      best.emplace(score, -key);
      if (std::ssize(best) > pick_.picks.width) best.pop();
      if (std::ssize(best) == pick_.picks.width) least = best.top().first;
    }
    const std::span ids(&picks_[i * pick_.picks.width], best.size());
    for (int32_t& id : ids) id = -best.top().second, best.pop();
    std::ranges::sort(ids);
  }
}

}  // namespace lockstep
