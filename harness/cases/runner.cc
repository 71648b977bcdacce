#include "harness/cases/runner.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory_gauge.h"
#include "base/units.h"
#include "harness/cases/locate.h"
#include "harness/cases/prompt_checker.h"
#include "harness/cases/tampering.h"
#include "model/random.h"

namespace lockstep {
namespace {

// What a snapshot may take beyond the state that it holds.
constexpr int64_t kMostSnapshotOverheadBytes = 4096;

class CaseRun {
 public:
  CaseRun(const RunContext& context, const Case& c, const Judge& judge, bool locate)
      : context_(context),
        config_(context.model.config()),
        case_(c),
        judge_(judge),
        locate_(locate),
        scratch_(context.scratch),
        knobs_(c.knobs),
        tokens_(c.stream.Tokens(config_, c.Length())),
        strays_(c.stream.seed, "strays"),
        result_(Skipped(c, "")),
        gauge_(StateBytes(config_, c.stream.start) < 16 << 20) {
    // A store of its own, in which nothing is evicted.
    knobs_.prefix_cache_dir = scratch_.path();
    knobs_.prefix_cache_gb = 1e6;
    subject_ = context.make_subject(context.model, knobs_);
    result_.against = c.Length() == 0 ? Against::kColdRun : judge.against();
    result_.status = Status::kPass;
  }

  CaseResult Run() {
    const std::vector<Step>& steps = case_.steps;
    for (size_t i = 0; i < steps.size() && passing(); ++i) {
      const Step& step = steps[i];
      const std::string doing = Describe(step);
      if (!context_.go_on(doing)) return Skipped(case_, kOutOfTime);
      const int64_t start =
          step.kind == Kind::kBegin || step.kind == Kind::kPrompt ? case_.stream.start : position();
      try {
        Take(step);
        cursor_.Take(step);
        const bool feeds_on = i + 1 < steps.size() && steps[i + 1].kind == Kind::kFeed;
        const bool restores = step.kind == Kind::kRestore || step.kind == Kind::kRestoreDamaged ||
                              step.kind == Kind::kRestoreForeign;
        if (locate_ || restores || (step.kind == Kind::kFeed && !feeds_on)) CompareState();
      } catch (const InputError& error) {
        result_.status = Status::kFail;
        result_.detail = fmt::format("{}: it refused: {}", doing, error.what());
      }
      if (!first_) continue;
      result_.status = Status::kFail;
      result_.detail = doing + ": " + first_->location.Text();
      result_.location = first_->location;
      result_.location.surroundings = Surroundings(config_, knobs_, first_->location, start,
                                                   step.kind == Kind::kPrompt ? 0 : step.count);
    }
    if (passing() && result_.logit_rows + result_.states + promises_ == 0)
      return Skipped(case_, "nothing could be compared");
    result_.peak_bytes = gauge_.PeakBytes();
    if (subject_)
      result_.device_peak_bytes = subject_->UseOfDevice().value_or(DeviceUse()).peak_bytes;
    return result_;
  }

 private:
  using Kind = Step::Kind;

  int64_t position() const { return case_.stream.start + cursor_.offset(); }
  bool passing() const { return result_.status == Status::kPass; }
  Path snapshot() const { return scratch_.path() / "snapshot"; }
  void Skip(std::string_view reason) { result_ = Skipped(case_, reason); }

  void Note(const std::optional<Mismatch>& mismatch) {
    if (mismatch && (!first_ || mismatch->IsBefore(*first_))) first_ = mismatch;
  }

  std::string Describe(const Step& step) const {
    if (step.kind != Kind::kFeed && step.kind != Kind::kStray)
      return "at " + StepText(step, case_.stream);
    std::string block =
        fmt::format("in a block of {} at {}", WithCommas(step.count), WithCommas(position()));
    if (step.kind == Kind::kFeed) return block;
    return fmt::format("{}, with the tokens from {} on changed", block,
                       WithCommas(position() + step.kept));
  }

  void Take(const Step& step) {
    switch (step.kind) {
      case Kind::kBegin:
      case Kind::kBeginOther:
        return Begin(step);
      case Kind::kFeed:
      case Kind::kStray:
        return Feed(step, cursor_.offset());
      case Kind::kSave:
        return Save();
      case Kind::kRestore:
        return subject_->Restore(snapshot());
      case Kind::kRestoreDamaged:
      case Kind::kRestoreForeign:
        return RestoreBad(step.kind == Kind::kRestoreForeign);
      case Kind::kReopen:
        other_.reset();
        subject_.reset();
        subject_ = context_.make_subject(context_.model, knobs_);
        return;
      case Kind::kSwitch:
        if (!other_) other_ = subject_->Sibling();
        return other_ ? subject_.swap(other_) : Skip("the subject has only one sequence");
      case Kind::kPrompt:
        return Prompt(step);
    }
  }

  void Begin(const Step& step) {
    int64_t reached = 0;
    if (case_.stream.start == 0) {
      subject_->Reset();
    } else if (case_.stream.fed && step.kind == Kind::kBegin && step.count == 0) {
      subject_->Restore(judge_.snapshot());
    } else {
      reached = Plant(step);
    }
    if (reached < step.count && passing()) Feed({Kind::kFeed, step.count}, 0);
  }

  // Returns the offset of the state that it planted.
  int64_t Plant(const Step& step) {
    const TokenStream& stream = case_.stream;
    std::optional<State> state;
    gauge_.Excluding([&] {
      const bool other = step.kind == Kind::kBeginOther;
      state =
          other ? PlantedState(config_, stream.start, stream.seed + 1) : judge_.StateAt(step.count);
      if (!state) state = judge_.StateAt(0);
    });
    if (!subject_->WriteState(state.value())) Skip("the subject cannot start from a planted state");
    const int64_t offset = state->position - stream.start;
    gauge_.Excluding([&] { state.reset(); });
    return offset;
  }

  // The first `kept` tokens are the line's, and each later one differs from the line's.
  std::vector<int32_t> BlockTokens(int64_t offset, int64_t count, int64_t kept) {
    std::vector<int32_t> block(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own = offset + i < std::ssize(tokens_) ? tokens_[offset + i] : 0;
      const int64_t shift =
          i < kept ? 0 : strays_.Between(1, std::max<int64_t>(config_.vocab - 1, 1));
      block[i] = static_cast<int32_t>((own + shift) % config_.vocab);
    }
    return block;
  }

  void Time(const Step& step, int64_t tokens, const Stopwatch& stopwatch) {
    if (!step.timed) return;
    result_.timed_seconds += stopwatch.seconds();
    result_.timed_tokens += tokens;
  }

  void Feed(const Step& step, int64_t offset) {
    const int64_t kept = step.kind == Kind::kFeed ? step.count : step.kept;
    const std::vector<int32_t> block = BlockTokens(offset, step.count, kept);
    const std::optional<State> before = locate_ && kept > 0 ? judge_.StateAt(offset) : std::nullopt;
    record_ = {};
    subject_->Watch(before ? &record_ : nullptr);
    const Stopwatch stopwatch;
    const std::vector<float> logits = subject_->Feed(block, step.logits);
    Time(step, step.count, stopwatch);
    if (before) Note(record_.FirstMismatch(context_.model, *before, std::span(block).first(kept)));

    const int64_t vocab = config_.vocab;
    const int64_t rows = LogitRows(step.logits, step.count);
    const int64_t start = case_.stream.start + offset;
    if (std::ssize(logits) != rows * vocab) {
      return Note(CountMismatch("logits returned", std::ssize(logits), WithCommas(rows * vocab)));
    }
    if (subject_->position() != start + step.count) {
      return Note(
          CountMismatch("the position", subject_->position(), WithCommas(start + step.count)));
    }
    const int64_t first = step.count - rows;
    if (kept <= first) return;
    const size_t values = (kept - first) * vocab;
    Note(LogitMismatch(config_, std::span(logits).first(values),
                       judge_.logits().subspan((offset + first) * vocab, values), start + first));
    result_.logit_rows += kept - first;
  }

  void Save() {
    subject_->Save(snapshot());
    const auto bytes = static_cast<int64_t>(file_size(snapshot()));
    const int64_t most = StateBytes(config_, position()) + kMostSnapshotOverheadBytes;
    ++promises_;
    if (bytes > most) Note(CountMismatch("snapshot bytes", bytes, "at most " + WithCommas(most)));
  }

  void RestoreBad(bool foreign) {
    const Path bad = scratch_.path() / "bad";
    gauge_.Excluding([&] {
      if (!foreign) return WriteDamagedCopy(snapshot(), bad);
      const auto twin =
          context_.make_subject(TwinOf(context_.model, scratch_.path() / "twin"), knobs_);
      twin->Feed(case_.stream.Tokens(config_, 1), Logits::kNone);
      twin->Save(bad);
    });
    ++promises_;
    try {
      subject_->Restore(bad);
    } catch (const InputError&) {
      return;
    }
    Note(CountMismatch(foreign ? "foreign snapshots accepted" : "damaged snapshots accepted", 1,
                       "0"));
  }

  void Prompt(const Step& step) {
    const std::vector<int32_t> prompt = PromptTokens(config_, case_.stream.seed, step);
    const Stopwatch stopwatch;
    const std::optional<PromptResult> result = subject_->Prompt(prompt, nullptr);
    if (!result) return Skip("the subject has no prefix cache");
    if (result->reused > 0) Time(step, result->computed, stopwatch);
    gauge_.Excluding([&] {
      if (!prompt_checker_)
        prompt_checker_.emplace(config_, knobs_, context_.make_subject(context_.model, knobs_));
      Note(prompt_checker_->Judge(prompt, *result, *subject_));
    });
    result_.turns.push_back({step.count, result->reused, result->computed});
    ++result_.logit_rows;
    ++result_.states;
  }

  void CompareState() {
    if (!cursor_.on_stream() || position() == 0 || !passing() || (first_ && !locate_)) return;
    gauge_.Excluding([&] {
      const std::optional<State> expected = judge_.StateAt(cursor_.offset());
      const std::optional<State> got = expected ? subject_->ReadState() : std::nullopt;
      if (!got) return;
      Note(StateMismatch(config_, *got, *expected));
      ++result_.states;
    });
  }

  const RunContext& context_;
  const Config& config_;
  const Case& case_;
  const Judge& judge_;
  bool locate_;
  ScratchFolder scratch_;
  Knobs knobs_;
  std::vector<int32_t> tokens_;
  Random strays_;
  CaseResult result_;
  std::optional<Mismatch> first_;
  int64_t promises_ = 0;  // Checks of sizes and refusals.
  StepCursor cursor_;
  FeedRecord record_;
  std::optional<PromptChecker> prompt_checker_;
  MemoryGauge gauge_;  // Starts before the subject exists.
  std::unique_ptr<Subject> subject_, other_;
};

}  // namespace

CaseResult Skipped(const Case& c, std::string_view reason) {
  CaseResult result;
  result.label = c.label;
  result.start = c.stream.start;
  result.end = c.End();
  result.planted = c.stream.planted();
  result.essential = c.long_prefill;
  result.detail = reason;
  return result;
}

CaseResult Failed(const Case& c, std::string_view cause) {
  CaseResult result = Skipped(c, cause);
  result.status = Status::kFail;
  return result;
}

CaseResult ResultOf(const Case& c, const JobOutcome& outcome) {
  CaseResult result =
      outcome.death.empty() ? Deserialised(outcome.bytes) : Failed(c, outcome.death);
  result.hung = outcome.hung;
  return result;
}

CaseResult RunCase(const RunContext& context, const Case& c, const Judge& judge, bool locate) {
  return CaseRun(context, c, judge, locate).Run();
}

}  // namespace lockstep
