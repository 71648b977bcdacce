
#include "base/error.h"
#include "harness/cases/comparison.h"
#include "harness/cases/logit_distance.h"
#include "harness/cases/sensitivity.h"
#include "harness/protocol/named_logits.h"

namespace lockstep {
namespace {

// Of the median divergence that rounding alone makes. Between this and a failure it is undecided.
constexpr double kPassRatio = 2.5;

class WithinNoise final : public Comparison {
 public:
  WithinNoise(Model model, Knobs knobs, int64_t length)
      : model_(std::move(model)), knobs_(std::move(knobs)), length_(length) {}

  Against against() const override { return Against::kNoise; }
  TextMaker text() const override { return SeededText(model_.config(), length_); }
  std::vector<int32_t> IdsRead(const std::vector<int32_t>& /*tokens*/, int64_t /*begin*/,
                               int64_t /*end*/) const override {
    return SampleOfIds(model_.config().vocab);
  }
  void Begin() override { theirs_ = noise_ = {}; }

  std::optional<Finding> Compare(const ReturnedLogits& returned) override {
    if (ours_.empty()) {
      why_useless_ = WhyLogitsProveNothing(model_, knobs_);
      ours_ = EngineSubject(model_, knobs_)->Feed(returned.tokens, Logits::kAll);
      unrounded_ =
          ReferenceSubject(model_, knobs_, Numerics::kFloat)->Feed(returned.tokens, Logits::kAll);
    }
    const int64_t vocab = model_.config().vocab;
    for (int64_t at = 0; at < std::ssize(returned.rows); at += vocab) {
      const auto row = [&](std::span<const float> rows, int64_t first) {
        return SelectLogits(rows.subspan(first * vocab + at, vocab), vocab, returned.ids);
      };
      theirs_.Add(row(ours_, returned.first), row(returned.rows, 0));
      noise_.Add(row(ours_, returned.first), row(unrounded_, returned.first));
    }
    return std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    const double ratio = theirs_.Over(noise_);
    if (ratio <= LogitDistance::kFailRatio && !why_useless_.empty())
      return Finding{{}, why_useless_, Status::kUndecided};
    result.nearness = ratio / LogitDistance::kFailRatio;
    result.detail =
        fmt::format("it has {}; leaving out all rounding gives {}", theirs_.Text(), noise_.Text());
    if (ratio <= kPassRatio && theirs_.OtherTops() <= 2 * noise_.OtherTops() + 0.2)
      return std::nullopt;
    if (ratio <= LogitDistance::kFailRatio)
      return Finding{
          {},
          "rounding may or may not explain its logits: " + result.detail + "; try another --seed",
          Status::kUndecided};
    return Finding{{}, "far more than rounding explains: " + result.detail};
  }

 private:
  Model model_;
  Knobs knobs_;
  int64_t length_;
  std::string why_useless_;
  std::vector<float> ours_, unrounded_;
  LogitDistance theirs_, noise_;
};

}  // namespace

std::unique_ptr<Comparison> NoiseComparison(const Model& model, const Knobs& knobs,
                                            int64_t length) {
  return std::make_unique<WithinNoise>(model, knobs, length);
}

}  // namespace lockstep
