#include "harness/cases/exact_comparison.h"

namespace lockstep {

ReferenceJudge::ReferenceJudge(const Model& model, const TokenStream& stream, StartState origin)
    : Judge(origin.snapshot),
      model_(model),
      stream_(stream),
      reference_(Reference::Make(*model.checkpoint, model.revision, Numerics::kPublished,
                                 std::move(origin.state))) {}

bool ReferenceJudge::Learn(int64_t length, const std::function<bool()>& go_on) {
  const std::vector<int32_t> tokens = stream_.Tokens(model_.config(), length);
  while (known() < length && go_on()) {
    const std::vector<float> row = reference_->Step(tokens[known()], nullptr);
    logits_.insert(logits_.end(), row.begin(), row.end());
  }
  return known() >= length;
}

ColdRunJudge::ColdRunJudge(const Config& config, const TokenStream& stream, StartState origin,
                           int64_t length, Subject& subject)
    : Judge(origin.snapshot), length_(length), first_(std::move(origin.state)) {
  // The case will be skipped for the same reason.
  if (stream.start > 0 && !subject.WriteState(first_)) return;
  logits_ = subject.Feed(stream.Tokens(config, length), Logits::kAll);
  if (std::ssize(logits_) != length * config.vocab) {
    Refuse("its cold run of {} tokens gave {} logits", length, logits_.size());
  }
  last_ = subject.ReadState();
}

std::optional<State> ColdRunJudge::StateAt(int64_t offset) const {
  if (offset == 0) return first_;
  return offset == length_ ? last_ : std::nullopt;
}

}  // namespace lockstep
