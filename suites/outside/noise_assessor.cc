#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/error.h"
#include "suites/outside/assessors.h"

namespace lockstep {
namespace {

// Of the median divergence that rounding alone makes: a pass up to the first, a failure past the
// second.
constexpr double kPassRatio = 2.5;
constexpr double kFailRatio = 6;

std::vector<double> LogProbabilities(std::span<const float> logits) {
  const double peak = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  std::vector<double> values(logits.begin(), logits.end());
  for (double& value : values) value -= peak + std::log(total);
  return values;
}

// How far some rows of logits are from lockstep's own.
class Distance {
 public:
  void Add(std::span<const float> ours, std::span<const float> theirs) {
    const std::vector<double> p = LogProbabilities(ours);
    const std::vector<double> q = LogProbabilities(theirs);
    double divergence = 0;
    for (size_t i = 0; i < p.size(); ++i) divergence += std::exp(p[i]) * (p[i] - q[i]);
    divergences_.push_back(divergence);
    other_tops_ +=
        std::ranges::max_element(p) - p.begin() != std::ranges::max_element(q) - q.begin() ? 1 : 0;
  }

  bool empty() const { return divergences_.empty(); }
  double MedianKl() {
    std::ranges::sort(divergences_);
    return divergences_.at(divergences_.size() / 2);
  }
  double OtherTops() const { return other_tops_ / static_cast<double>(divergences_.size()); }
  std::string Text() {
    return fmt::format("a median KL of {:.2g} and {:.0f}% other top tokens", MedianKl(),
                       100 * OtherTops());
  }

 private:
  std::vector<double> divergences_;
  double other_tops_ = 0;
};

class BesideNoise final : public Assessor {
 public:
  BesideNoise(Model model, Knobs knobs, int64_t length)
      : model_(std::move(model)), knobs_(std::move(knobs)), length_(length) {}

  Against against() const override { return Against::kNoise; }
  std::vector<int32_t> Text(uint64_t seed) override {
    return Line{0, seed}.Tokens(model_.config(), length_);
  }
  void Begin() override { theirs_ = noise_ = {}; }

  std::optional<Finding> Assess(const Answer& answer) override {
    if (ours_.empty()) {
      ours_ = EngineSubject(model_, knobs_)->Feed(answer.text, Logits::kAll);
      unrounded_ =
          ReferenceSubject(model_, knobs_, Numerics::kFloat)->Feed(answer.text, Logits::kAll);
    }
    const int64_t vocab = model_.config().vocab;
    for (int64_t at = 0; at < std::ssize(answer.rows); at += vocab) {
      const std::span ours = std::span(ours_).subspan(answer.first * vocab + at, vocab);
      theirs_.Add(ours, answer.rows.subspan(at, vocab));
      noise_.Add(ours, std::span(unrounded_).subspan(answer.first * vocab + at, vocab));
    }
    return std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    if (theirs_.empty()) return std::nullopt;
    const double ratio = theirs_.MedianKl() / std::max(noise_.MedianKl(), 1e-6);
    result.nearness = ratio / kFailRatio;
    result.detail =
        fmt::format("it has {}; leaving out all rounding gives {}", theirs_.Text(), noise_.Text());
    if (ratio <= kPassRatio && theirs_.OtherTops() <= 2 * noise_.OtherTops() + 0.2)
      return std::nullopt;
    if (ratio <= kFailRatio) return Finding{{}, "undecided: " + result.detail, Status::kSkip};
    return Finding{{}, "far more than rounding explains: " + result.detail};
  }

 private:
  Model model_;
  Knobs knobs_;
  int64_t length_;
  std::vector<float> ours_, unrounded_;
  Distance theirs_, noise_;
};

}  // namespace

std::unique_ptr<Assessor> NoiseAssessor(const Model& model, const Knobs& knobs, int64_t length) {
  return std::make_unique<BesideNoise>(model, knobs, length);
}

}  // namespace lockstep
