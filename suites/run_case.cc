#include "suites/run_case.h"

#include "model/random.h"
#include "model/units.h"
#include "suites/meters.h"
#include "suites/mismatch.h"

namespace lockstep {
namespace {

class CaseRun {
 public:
  CaseRun(const Config& config, const Case& c, const SubjectMaker& make_subject, const Judge& judge)
      : config_(config),
        case_(c),
        make_subject_(make_subject),
        judge_(judge),
        tokens_(c.line.Tokens(config, c.Length())),
        strays_(c.line.seed, "strays"),
        result_(Skipped(c, "")),
        subject_(make_subject(c.knobs)) {
    result_.against = judge.against();
    result_.status = Status::kPass;
  }

  CaseResult Run(const std::function<bool()>& go_on) {
    const std::vector<Step>& steps = case_.steps;
    for (size_t i = 0; i < steps.size() && result_.status == Status::kPass; ++i) {
      if (!go_on()) return Skipped(case_, kOutOfTime);
      const bool feeds_on = i + 1 < steps.size() && steps[i + 1].kind == Step::Kind::kFeed;
      try {
        Take(steps[i]);
        walker_.Take(steps[i]);
        const bool restored = steps[i].kind == Step::Kind::kRestore;
        if (restored || (steps[i].kind == Step::Kind::kFeed && !feeds_on)) CompareState();
      } catch (const InputError& error) {
        Fail(fmt::format("it refused: {}", error.what()));
      }
      if (result_.status == Status::kFail) result_.detail = doing_ + ": " + result_.detail;
    }
    result_.peak_bytes = gauge_.PeakBytes();
    return result_;
  }

 private:
  int64_t position() const { return case_.line.start + walker_.offset(); }

  // Keeps the first.
  void Fail(const std::optional<std::string>& mismatch) {
    if (!mismatch || result_.status != Status::kPass) return;
    result_.status = Status::kFail;
    result_.detail = *mismatch;
  }

  void Take(const Step& step) {
    switch (step.kind) {
      case Step::Kind::kBegin:
      case Step::Kind::kBeginOther:
        doing_ = "starting over";
        return Begin(step);
      case Step::Kind::kFeed:
        return Feed(step, step.count);
      case Step::Kind::kStray:
        return Feed(step, step.kept);
      case Step::Kind::kSave:
        doing_ = "saving";
        subject_->Save(SnapshotPath());
        return;
      case Step::Kind::kRestore:
        doing_ = "restoring";
        return subject_->Restore(SnapshotPath());
      case Step::Kind::kReopen:
        doing_ = "reopening";
        subject_.reset();
        subject_ = make_subject_(case_.knobs);
        return;
    }
  }

  void Begin(const Step& step) {
    if (case_.line.start == 0) subject_->Reset();
    const int64_t reached = case_.line.start == 0 ? 0 : Plant(step);
    if (reached < step.count && result_.status == Status::kPass) {
      subject_->Feed(std::span(tokens_).first(step.count), Logits::kNone);
    }
  }

  // Returns the offset of the state that it planted.
  int64_t Plant(const Step& step) {
    const Line& line = case_.line;
    std::optional<State> state;
    gauge_.Excluding([&] {
      const bool other = step.kind == Step::Kind::kBeginOther;
      state = other ? PlantedState(config_, line.start, line.seed + 1) : judge_.StateAt(step.count);
      if (!state) state = judge_.StateAt(0);
    });
    if (!subject_->WriteState(state.value())) {
      result_ = Skipped(case_, "the subject cannot start from a planted state");
    }
    const int64_t offset = state->position - line.start;
    gauge_.Excluding([&] { state.reset(); });
    return offset;
  }

  // The first `kept` tokens are the line's, and each later one differs from the line's.
  std::vector<int32_t> BlockTokens(int64_t count, int64_t kept) {
    std::vector<int32_t> block(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t at = walker_.offset() + i;
      const int64_t own = at < std::ssize(tokens_) ? tokens_[at] : 0;
      const int64_t shift =
          i < kept ? 0 : strays_.Between(1, std::max<int64_t>(config_.vocab - 1, 1));
      block[i] = static_cast<int32_t>((own + shift) % config_.vocab);
    }
    return block;
  }

  void Feed(const Step& step, int64_t kept) {
    doing_ = fmt::format("in a block of {} at {}", WithCommas(step.count), WithCommas(position()));
    if (kept > 0 && kept < step.count) {
      doing_ += fmt::format(", with the tokens from {} on changed", WithCommas(position() + kept));
    }
    const std::vector<int32_t> block = BlockTokens(step.count, kept);
    const Stopwatch stopwatch;
    const std::vector<float> logits = subject_->Feed(block, step.logits);
    if (step.timed) {
      result_.timed_seconds += stopwatch.seconds();
      result_.timed_tokens += step.count;
    }
    const int64_t vocab = config_.vocab;
    const int64_t rows = LogitRows(step.logits, step.count);
    if (std::ssize(logits) != rows * vocab) {
      return Fail(fmt::format("{} logits, expected {}", logits.size(), rows * vocab));
    }
    if (subject_->position() != position() + step.count) {
      return Fail(fmt::format("it is left at position {}", subject_->position()));
    }
    const int64_t first = step.count - rows;
    if (kept <= first) return;
    const size_t values = (kept - first) * vocab;
    Fail(LogitMismatch(std::span(logits).first(values),
                       judge_.logits().subspan((walker_.offset() + first) * vocab, values),
                       position() + first, vocab));
    result_.logit_rows += kept - first;
  }

  void CompareState() {
    if (!walker_.on_line() || result_.status != Status::kPass) return;
    gauge_.Excluding([&] {
      const std::optional<State> expected = judge_.StateAt(walker_.offset());
      const std::optional<State> got = expected ? subject_->ReadState() : std::nullopt;
      if (!got) return;
      Fail(StateMismatch(config_, *got, *expected));
      ++result_.states;
    });
  }

  Path SnapshotPath() {
    if (!scratch_) scratch_.emplace();
    return scratch_->path() / "snapshot";
  }

  const Config& config_;
  const Case& case_;
  const SubjectMaker& make_subject_;
  const Judge& judge_;
  std::vector<int32_t> tokens_;
  Random strays_;
  CaseResult result_;
  Walker walker_;
  std::string doing_;
  std::optional<ScratchFolder> scratch_;
  MemoryGauge gauge_;  // Starts before the subject exists.
  std::unique_ptr<Subject> subject_;
};

}  // namespace

CaseResult Skipped(const Case& c, std::string_view reason) {
  CaseResult result;
  result.label = c.label;
  result.start = c.line.start;
  result.end = c.line.start + c.Length();
  result.detail = reason;
  return result;
}

CaseResult RunCase(const Config& config, const Case& c, const SubjectMaker& make_subject,
                   const Judge& judge, const std::function<bool()>& go_on) {
  return CaseRun(config, c, make_subject, judge).Run(go_on);
}

}  // namespace lockstep
