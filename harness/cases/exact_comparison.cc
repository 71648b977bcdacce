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
