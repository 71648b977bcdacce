#include "suites/judge.h"

namespace lockstep {

ReferenceJudge::ReferenceJudge(const Model& model, const Line& line)
    : config_(model.config()),
      line_(line),
      reference_(Reference::Make(*model.checkpoint, model.revision, Numerics::kPublished,
                                 PlantedState(config_, line.start, line.seed))) {}

void ReferenceJudge::Learn(int64_t length, const std::function<bool()>& go_on) {
  const std::vector<int32_t> tokens = line_.Tokens(config_, length);
  while (known() < length && go_on()) {
    const std::vector<float> row = reference_->Step(tokens[known()], nullptr);
    logits_.insert(logits_.end(), row.begin(), row.end());
  }
}

ColdRunJudge::ColdRunJudge(const Config& config, const Line& line, int64_t length, Subject& subject)
    : length_(length), first_(PlantedState(config, line.start, line.seed)) {
  // The case will be skipped for the same reason.
  if (line.start > 0 && !subject.WriteState(first_)) return;
  logits_ = subject.Feed(line.Tokens(config, length), Logits::kAll);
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
