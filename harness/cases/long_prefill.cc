#include "harness/cases/long_prefill.h"

#include <algorithm>

#include "base/units.h"
#include "harness/cases/mismatch.h"

namespace lockstep {

LongPrefill::LongPrefill(const RunContext& context, const Knobs& knobs, uint64_t seed,
                         std::set<int64_t> starts, int64_t stretch)
    : model_(context.model),
      seed_(seed),
      starts_(std::move(starts)),
      stretch_(stretch),
      scratch_(context.scratch),
      subject_(context.make_subject(context.model, knobs)) {}

bool LongPrefill::AdvanceTo(int64_t end, const GoOn& go_on) {
  MemoryGauge gauge;
  while (position() < end) {
    const int64_t from = position();
    if (!go_on("the long prefill is at position " + WithCommas(from))) return false;
    const auto start = starts_.upper_bound(from);
    const int64_t to = std::min({end, from + stretch_, start == starts_.end() ? end : *start});
    const std::vector<int32_t> tokens =
        TokenStream{from, seed_, true}.Tokens(model_.config(), to - from);
    const Stopwatch stopwatch;
    logits_ = subject_->Feed(tokens, to == end ? Logits::kLast : Logits::kNone);
    meters_.timed_seconds += stopwatch.seconds();
    meters_.timed_tokens += to - from;
    if (position() != to) Refuse("a feed up to {} left it at position {}", to, position());
    if (!starts_.contains(to)) continue;
    const Path snapshot = scratch_.path() / std::to_string(to);
    subject_->Save(snapshot);
    gauge.Excluding([&] { states_[to] = {subject_->ReadState().value(), snapshot}; });
  }
  meters_.peak_bytes = resident_bytes_ + gauge.PeakBytes();
  resident_bytes_ += gauge.RisenBytes();
  return true;
}

const StartState* LongPrefill::StartAt(int64_t start) const {
  const auto found = states_.find(start);
  return found == states_.end() ? nullptr : &found->second;
}

void LongPrefill::Forget(int64_t start) {
  if (const auto origin = states_.extract(start)) remove(origin.mapped().snapshot);
}

std::optional<Location> LongPrefill::ChangedRows(const State& state) {
  const std::vector<Piece> pieces = StatePieces(model_.config(), state.position);
  std::optional<Location> changed;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].grows()) continue;
    const Bytes bytes = state.pieces[i];
    const auto seen = rows_seen_.find(i);
    if (!changed && seen != rows_seen_.end() &&
        Hasher().Add(bytes.first(seen->second.first)).Finish() != seen->second.second) {
      const auto rows = static_cast<int64_t>(seen->second.first) / pieces[i].row_bytes();
      changed = {"the state's " + Name(pieces[i].kind),
                 -1,
                 pieces[i].layer,
                 -1,
                 -1,
                 fmt::format("a change among the first {} rows", WithCommas(rows)),
                 "none",
                 ""};
    }
    rows_seen_[i] = {bytes.size(), Hasher().Add(bytes).Finish()};
  }
  return changed;
}

CaseResult LongPrefill::Verify(const Case& c, const ExactComparison& comparison) {
  const Config& config = model_.config();
  const State state = subject_->ReadState().value();
  std::optional<Mismatch> mismatch =
      StateMismatch(config, state, comparison.StateAt(c.Length()).value());
  if (!mismatch) {
    mismatch = LogitMismatch(
        config, logits_, comparison.logits().subspan((c.Length() - 1) * config.vocab, config.vocab),
        position() - 1);
  }
  const std::optional<Location> wrong = mismatch ? mismatch->location : ChangedRows(state);
  CaseResult result = Failed(c, wrong ? "in the long prefill: " + wrong->Text() : "");
  result.status = PassIf(!wrong);
  result.failure = wrong ? FailureKind::kMismatch : FailureKind::kNone;
  result.location = wrong.value_or(Location());
  result.against = comparison.against();
  result.logit_rows = result.states = 1;
  result.timed_tokens = std::exchange(meters_.timed_tokens, 0);
  result.timed_seconds = std::exchange(meters_.timed_seconds, 0);
  result.peak_bytes = meters_.peak_bytes;
  return result;
}

}  // namespace lockstep
