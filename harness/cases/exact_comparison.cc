#include "harness/cases/exact_comparison.h"

#include "base/error.h"

namespace lockstep {

std::optional<Finding> ExactComparison::Compare(const ReturnedLogits& got) {
  const Config& config = model_.config();
  const std::optional<Mismatch> mismatch =
      LogitMismatch(config, got.rows, logits().subspan(got.first * config.vocab, got.rows.size()),
                    stream_.start + got.first);
  return mismatch ? std::optional(Finding{*mismatch}) : std::nullopt;
}

ReferenceComparison::ReferenceComparison(const Model& model, const TokenStream& stream,
                                         StartState start)
    : ExactComparison(model, stream, start.snapshot),
      reference_(Reference::Make(*model.checkpoint, model.revision, Numerics::kPublished,
                                 std::move(start.state))) {}

bool ReferenceComparison::Compute(int64_t length, const std::function<bool()>& go_on) {
  const std::vector<int32_t> tokens = stream_.Tokens(model_.config(), length);
  while (known() < length && go_on()) {
    const std::vector<float> row = reference_->Step(tokens[known()], nullptr);
    logits_.insert(logits_.end(), row.begin(), row.end());
  }
  return known() >= length;
}

bool ReferenceComparison::Compute(const Case& c, const std::function<bool()>& go_on) {
  for (const auto& [text, length] : c.Lengths()) {
    if (text > 0 && !others_.contains(text)) {
      const TokenStream other = stream_.OfText(text);
      others_[text] = std::make_unique<ReferenceComparison>(model_, other,
                                                            PlantedStart(model_.config(), other));
    }
    if (!static_cast<ReferenceComparison&>(OfText(text)).Compute(length, go_on)) return false;
  }
  return true;
}

std::optional<Finding> ReferenceComparison::CompareDraft(const ReturnedDraft& got) {
  const int64_t position = stream_.start + got.fed;
  const std::optional<Mismatch> mismatch =
      DraftMismatch(model_.config(), got.draft, reference_->DraftAt(position, got.lead), position);
  return mismatch ? std::optional(Finding{*mismatch}) : std::nullopt;
}

ColdRunComparison::ColdRunComparison(const Model& model, const Case& c, StartState start,
                                     Subject& subject)
    : ColdRunComparison(model, c.stream, std::move(start), c.Length(), subject) {
  for (const auto& [text, length] : c.Lengths()) {
    if (text == 0) continue;
    const TokenStream other = c.stream.OfText(text);
    subject.Reset();
    others_[text] = std::make_unique<ColdRunComparison>(
        model, other, PlantedStart(model.config(), other), length, subject);
  }
}

ColdRunComparison::ColdRunComparison(const Model& model, const TokenStream& stream,
                                     StartState start, int64_t length, Subject& subject)
    : ExactComparison(model, stream, start.snapshot),
      length_(length),
      first_(std::move(start.state)) {
  // The case cannot run either, and will say so.
  if (stream.start > 0 && !subject.WriteState(first_)) return;
  logits_ = subject.Feed(stream.Tokens(model.config(), length), Logits::kAll);
  if (std::ssize(logits_) != length * model.config().vocab) {
    Refuse("its cold prefill of {} tokens gave {} logits", length, logits_.size());
  }
  last_ = subject.ReadState();
}

std::optional<State> ColdRunComparison::StateAt(int64_t offset) const {
  if (offset == 0) return first_;
  return offset == length_ ? last_ : std::nullopt;
}

}  // namespace lockstep
