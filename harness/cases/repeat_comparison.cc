#include <map>

#include "harness/cases/comparison.h"
#include "harness/protocol/named_logits.h"

namespace lockstep {
namespace {

class WithItself final : public Comparison {
 public:
  WithItself(Model model, int64_t length) : model_(std::move(model)), length_(length) {}

  Against against() const override { return Against::kItself; }
  TextMaker text() const override { return SeededText(model_.config(), length_); }
  std::vector<int32_t> IdsRead(const std::vector<int32_t>& /*tokens*/, int64_t /*begin*/,
                               int64_t /*end*/) const override {
    return SampleOfIds(model_.config().vocab);
  }

  void Begin() override {
    seen_.clear();
    compared_ = 0;
  }

  std::optional<Finding> Compare(const ReturnedLogits& got) override {
    const int64_t vocab = model_.config().vocab;
    for (int64_t at = 0; at < std::ssize(got.rows); at += vocab) {
      const std::span row = got.rows.subspan(at, vocab);
      const auto [earlier, first] =
          seen_.try_emplace({got.text, got.first + at / vocab}, row.begin(), row.end());
      if (first) continue;
      ++compared_;
      if (const auto mismatch =
              LogitMismatch(model_.config(), row, earlier->second, earlier->first.second))
        return Finding{*mismatch, "the same tokens give other logits than they did before"};
    }
    return std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    result.logit_rows = compared_;
    return std::nullopt;
  }

 private:
  Model model_;
  int64_t length_;
  std::map<std::pair<int64_t, int64_t>, std::vector<float>> seen_;  // By text and position.
  int64_t compared_ = 0;
};

}  // namespace

std::unique_ptr<Comparison> RepeatComparison(const Model& model, int64_t length) {
  return std::make_unique<WithItself>(model, length);
}

}  // namespace lockstep
