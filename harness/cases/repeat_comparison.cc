#include <algorithm>
#include <map>

#include "harness/cases/mismatch.h"
#include "suites/outside/assessors.h"

namespace lockstep {
namespace {

class OnBits final : public Assessor {
 public:
  OnBits(Model model, int64_t length, bool of_reference)
      : model_(std::move(model)), length_(length), of_reference_(of_reference) {}

  Against against() const override {
    return of_reference_ ? Against::kReference : Against::kItself;
  }
  std::vector<int32_t> Text(uint64_t seed) override {
    std::vector<int32_t> text = TokenStream{0, seed}.Tokens(model_.config(), length_);
    // A case of the ordinary check is replayed on the very tokens that it had there.
    if (!of_reference_) std::ranges::replace(text, model_.config().image_token, 0);
    return text;
  }

  void Begin() override {
    seen_.clear();
    compared_ = 0;
  }

  std::optional<Finding> Assess(const Answer& answer) override {
    const int64_t vocab = model_.config().vocab;
    if (of_reference_) RunReference(answer.text, answer.first + std::ssize(answer.rows) / vocab);
    for (int64_t at = 0; at < std::ssize(answer.rows); at += vocab) {
      const std::span row = answer.rows.subspan(at, vocab);
      const auto [earlier, first] =
          seen_.try_emplace(answer.first + at / vocab, row.begin(), row.end());
      if (first) continue;
      ++compared_;
      if (const auto mismatch =
              LogitMismatch(model_.config(), row, earlier->second, earlier->first)) {
        return Finding{mismatch->location,
                       of_reference_ ? "its logits are not the reference's"
                                     : "the same tokens give other logits than they did before"};
      }
    }
    return std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    result.logit_rows = compared_;
    return std::nullopt;
  }

 private:
  void RunReference(const std::vector<int32_t>& text, int64_t end) {
    if (text != reference_text_) reference_ = ReferenceSubject(model_, {}, Numerics::kPublished);
    reference_text_ = text;
    for (int64_t p = reference_->position(); p < end; ++p)
      seen_[p] = reference_->Feed({&text[p], 1}, Logits::kLast);
  }

  Model model_;
  int64_t length_;
  bool of_reference_;
  std::unique_ptr<Subject> reference_;
  std::vector<int32_t> reference_text_;
  std::map<int64_t, std::vector<float>> seen_;
  int64_t compared_ = 0;
};

}  // namespace

std::unique_ptr<Assessor> BitsAssessor(const Model& model, int64_t length, bool of_reference) {
  return std::make_unique<OnBits>(model, length, of_reference);
}

}  // namespace lockstep
