#include "model/maths.h"

#include <numbers>

namespace lockstep {
namespace {

// What the nearest double leaves out of ln 2 and of pi / 2.
constexpr double kLn2Rest = 0x1.abc9e3b39803fp-56;
constexpr double kHalfPiRest = 0x1.1a62633145c07p-54;

constexpr std::array<double, 20> kInverseFactorials = [] {
  std::array<double, 20> values{};
  double factorial = 1;
  for (int i = 0; i < 20; ++i) {
    values[i] = 1 / factorial;
    factorial *= i + 1;
  }
  return values;
}();

}  // namespace

double Exp(double x) {
  if (std::isnan(x)) return x;
  if (x < -708) return 0;
  if (x > 709) return std::numeric_limits<double>::infinity();
  const double n = std::floor(x * std::numbers::log2e + 0.5);
  const double r = std::fma(n, -kLn2Rest, std::fma(n, -std::numbers::ln2, x));
  double sum = 0;
  for (int i = 14; i >= 0; --i) sum = sum * r + kInverseFactorials[i];
  return std::ldexp(sum, static_cast<int>(n));
}

double Log(double x) {
  int exponent = 0;
  const double fraction = 2 * std::frexp(x, &exponent);
  const double n = exponent - 1;
  return std::fma(n, std::numbers::ln2, std::fma(n, kLn2Rest, Log1p(fraction - 1)));
}

CosSin CosSinOf(double angle) {
  const auto quarters = static_cast<int64_t>(std::floor(angle * (2 * std::numbers::inv_pi) + 0.5));
  const auto n = static_cast<double>(quarters);
  const double r = std::fma(n, -kHalfPiRest, std::fma(n, -std::numbers::pi / 2, angle));
  double cos = 0;
  double sin = 0;
  for (int i = 16; i >= 0; i -= 2) {
    cos = kInverseFactorials[i] - cos * (r * r);
    sin = kInverseFactorials[i + 1] - sin * (r * r);
  }
  sin *= r;
  switch (quarters % 4) {
    case 0:
      return {cos, sin};
    case 1:
      return {-sin, cos};
    case 2:
      return {-cos, -sin};
    default:
      return {sin, -cos};
  }
}

}  // namespace lockstep
