// The two numerics, and the building blocks that the model is written in.
#ifndef LOCKSTEP_REFERENCE_BLOCKS_H_
#define LOCKSTEP_REFERENCE_BLOCKS_H_

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <vector>

#include "model/matrix.h"
#include "model/rotation.h"
#include "reference/sums.h"

namespace lockstep::reference {

// Real is float in `published` numerics. In `float` numerics it is double, and nothing rounds.
template <typename Real>
inline constexpr bool kPublished = std::is_same_v<Real, float>;

template <typename Real>
std::vector<Real> Widened(std::vector<float> values) {
  if constexpr (kPublished<Real>) {
    return values;
  } else {
    return {values.begin(), values.end()};
  }
}

template <typename Real>
struct Blocks {
  using Vec = std::vector<Real>;

  static Vec Bf(Vec x) {
    if constexpr (kPublished<Real>) {
      for (float& value : x) value = lockstep::Bf(value);
    }
    return x;
  }

  static Vec Q8(Vec x) {
    if constexpr (kPublished<Real>) QuantiseRow(Quantiser::kQ8, x);
    return x;
  }

  static Vec Part(const Vec& x, int64_t index, int64_t width) {
    return {x.begin() + index * width, x.begin() + (index + 1) * width};
  }

  static void Append(Vec& x, const Vec& more) { x.insert(x.end(), more.begin(), more.end()); }

  static Vec Row(const Matrix& w, int64_t row) {
    std::vector<float> values(w.cols);
    w.ReadRow(row, values);
    return Widened<Real>(std::move(values));
  }

  // Rows `first` to `first + count - 1` of w, times x. Not rounded.
  static Vec Times(const Matrix& w, const Vec& x, int64_t first, int64_t count) {
    Vec y(count);
    ForEachOutput(count, w.cols, [&](int64_t i) { y[i] = Dot(w, first + i, x); });
    return y;
  }
  static Vec Times(const Matrix& w, const Vec& x) { return Times(w, x, 0, w.rows); }

  static Vec Lin(const Matrix& w, const Vec& x) { return Bf(Times(w, w.quantised() ? Q8(x) : x)); }

  static Real InverseRms(const Vec& x, double eps) {
    return 1 / std::sqrt(Dot(x, x) / static_cast<Real>(x.size()) + static_cast<Real>(eps));
  }

  static Vec Norm(const Matrix& gain, Vec x, double eps) {
    const Real inverse = InverseRms(x, eps);
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] = gain.At(0, i) * (x[i] * inverse);
    return Bf(x);
  }

  // Of a few values: they add up in ascending order.
  static Vec Softmax(Vec x) {
    const Real peak = *std::max_element(x.begin(), x.end());
    for (Real& value : x) value = Exp(value - peak);
    const Real sum = std::accumulate(x.begin(), x.end(), Real{0});
    for (Real& value : x) value /= sum;
    return x;
  }

  // Turns the last values of x in pairs: forwards with a `direction` of 1, back with -1.
  static Vec Rot(Vec x, const std::vector<float>& frequencies, int64_t position,
                 Real direction = 1) {
    Real* pair = x.data() + x.size() - 2 * frequencies.size();
    for (const float frequency : frequencies) {
      const Turn turn = TurnAt(position, frequency);
      const Real cos = turn.cos;
      const Real sin = direction * turn.sin;
      const Vec turned =
          Bf({std::fma(pair[0], cos, pair[1] * -sin), std::fma(pair[1], cos, pair[0] * sin)});
      pair = std::copy(turned.begin(), turned.end(), pair);
    }
    return x;
  }

  struct Choice {
    std::vector<int32_t> ids;  // Ascending.
    Real margin = kInfinity;   // The lowest score kept, less the highest dropped.
    Real cut = 0;              // The lowest score kept, if one was dropped.
  };

  // The k highest scores; equal ones go to the lower index. A score of -inf is not eligible.
  static Choice Top(int64_t k, const Vec& scores) {
    Choice choice;
    std::vector<int32_t>& ids = choice.ids;
    Real bar = -kInfinity;
    const auto next = [&](auto from) {
      return std::find_if(from, scores.end(), [bar](Real s) { return s > bar; });
    };
    for (auto score = next(scores.begin()); score != scores.end(); score = next(score + 1)) {
      // `ids` holds the best k + 1 so far, best first.
      ids.insert(std::ranges::partition_point(ids, [&](int32_t j) { return scores[j] >= *score; }),
                 score - scores.begin());
      if (std::ssize(ids) > k + 1) ids.pop_back();
      if (std::ssize(ids) > k) bar = scores[ids[k]];
    }
    if (std::ssize(ids) > k) {
      choice.cut = scores[ids[k - 1]];
      choice.margin = choice.cut - bar;
      ids.pop_back();
    }
    std::sort(ids.begin(), ids.end());
    return choice;
  }
};

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_BLOCKS_H_
