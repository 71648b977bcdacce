#include "harness/cases/runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory_gauge.h"
#include "base/units.h"
#include "golden/compare.h"
#include "harness/cases/locate.h"
#include "harness/cases/prompt_checker.h"
#include "harness/cases/tampering.h"
#include "harness/protocol/process.h"
#include "harness/subject/shortage.h"

namespace lockstep {
namespace {

// What a snapshot may take beyond the state that it holds.
constexpr int64_t kMostSnapshotOverheadBytes = 4096;

class CaseRunner {
 public:
  CaseRunner(const RunContext& context, const Case& c, Comparison& comparison, bool locate)
      : context_(context),
        config_(context.model.config()),
        case_(c),
        comparison_(comparison),
        locate_(locate),
        scratch_(context.scratch),
        knobs_(c.knobs),
        tokens_(config_, c, comparison.text()),
        result_(Undecided(c, "")),
        gauge_(StateBytes(config_, c.stream.start) < 16 << 20),
        subject_(external() ? context.external->subject : own_subject_) {
    // A store of its own, in which nothing is evicted.
    knobs_.prefix_cache_dir = scratch_.path();
    knobs_.prefix_cache_gb = 1e6;
    if (!external()) subject();
    result_.against = exact() && c.Length() == 0 ? Against::kColdRun : comparison.against();
    result_.status = Status::kPass;
  }

  CaseResult Run() {
    comparison_.Begin();
    for (size_t i = 0; i < case_.steps.size() && !finding_; ++i) {
      doing_ = StepCircumstances(case_, i, position());
      trigger_ = StepTrigger(case_, i, position());
      if (!context_.go_on(doing_)) return Undecided(case_, kDeadlinePassed);
      TakeAndCompare(i);
    }
    const std::optional<Finding> overall =
        result_.logit_rows > 0 ? comparison_.End(result_) : std::nullopt;
    if (!finding_ && overall) {
      doing_ = case_.label.name;
      Note(overall);
    }
    if (finding_) Report(doing_);
    if (!finding_ && result_.logit_rows + result_.states + promises_ == 0)
      return Undecided(case_, "nothing could be compared");
    if (external()) return result_;
    result_.peak_bytes = gauge_.PeakBytes();
    if (subject_)
      result_.device_peak_bytes = subject_->UseOfDevice().value_or(DeviceUse()).peak_bytes;
    return result_;
  }

 private:
  using Kind = Step::Kind;

  bool external() const { return context_.external != nullptr; }
  RemoteSubject* remote() const { return external() ? context_.external->remote() : nullptr; }
  bool exact() const { return comparison_.against() <= Against::kColdRun; }
  int64_t position() const { return case_.stream.start + cursor_.offset(); }
  Path snapshot() const { return scratch_.path() / "snapshot"; }

  Subject& subject() {
    if (!subject_) subject_ = context_.make_subject(context_.model, knobs_);
    return *subject_;
  }

  // Of the findings of one step, it keeps the first in order of computation.
  void Note(const std::optional<Finding>& finding, FailureKind kind = FailureKind::kMismatch) {
    if (!finding || (finding_ && !finding->mismatch.IsBefore(finding_->mismatch))) return;
    finding_ = finding;
    result_.failure = finding->status == Status::kFail ? kind : FailureKind::kNone;
  }
  void Note(const std::optional<Mismatch>& mismatch, FailureKind kind = FailureKind::kMismatch) {
    if (mismatch) Note(Finding{*mismatch}, kind);
  }
  void CannotDecide(const std::string& reason) { Note(Finding{{}, reason, Status::kUndecided}); }

  // After an error the subject is in no known state.
  void Abandon(const std::string& cause, FailureKind kind) {
    Note(Finding{{}, cause}, kind);
    subject_.reset();
  }

  void Report(const std::string& doing) {
    const Location& location = result_.location = finding_->mismatch.location;
    result_.status = finding_->status;

    if (result_.status != Status::kFail) {
      result_.detail = finding_->meaning;
    } else if (finding_->meaning.empty()) {
      result_.detail = doing + ": " + location.Text();
    } else {
      const std::string when =
          doing + (location.position < 0 ? "" : ", at position " + WithCommas(location.position));
      const bool probe =
          comparison_.against() == Against::kProbe && result_.failure == FailureKind::kMismatch;
      const std::string what = (location.position < 0 ? "" : trigger_) + finding_->meaning;
      result_.detail = probe ? fmt::format("{} ({})", what, when) : when + ": " + finding_->meaning;
      if (finding_->names_mechanism) result_.mechanism = what;
    }
    if (external() && result_.failure > FailureKind::kMismatch)
      result_.log_end = context_.external->log.End();
  }

  void TakeAndCompare(size_t i) {
    const Step& step = case_.steps[i];
    const bool restarts = step.kind == Kind::kBegin || step.kind == Kind::kPrompt;
    const int64_t start = restarts ? case_.stream.start : position();
    ++result_.steps_taken;
    try {
      Take(step);
      cursor_.Take(step);
      const bool feeds_on = i + 1 < case_.steps.size() && case_.steps[i + 1].kind == Kind::kFeed;
      const bool restores = step.kind == Kind::kRestore || step.kind == Kind::kRestoreDamaged ||
                            step.kind == Kind::kRestoreForeign;
      if (locate_ || restores || (step.kind == Kind::kFeed && !feeds_on)) CompareState();
      if (step.kind == Kind::kRestore && subject().position() != position()) {
        Note(CountMismatch("the position", subject().position(), WithCommas(position())),
             FailureKind::kError);
      }
    } catch (const EngineBroke& broke) {
      Abandon(broke.what(),
              broke.how == EngineBroke::How::kHung ? FailureKind::kHang : FailureKind::kCrash);
    } catch (const ResourceError& error) {
      CannotDecide(ShortageText(error));
      subject_.reset();
    } catch (const InputError& error) {
      Abandon(fmt::format("it refused: {}", error.what()), FailureKind::kError);
    }
    if (!finding_ || external()) return;
    Location& location = finding_->mismatch.location;
    location.surroundings =
        Surroundings(config_, knobs_, location, start, step.kind == Kind::kPrompt ? 0 : step.count);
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
        return subject().Restore(snapshot());
      case Kind::kRestoreDamaged:
      case Kind::kRestoreForeign:
        return RestoreBad(step.kind == Kind::kRestoreForeign);
      case Kind::kReopen:
        other_.reset();
        return subject_.reset();
      case Kind::kSwitch:
        if (!other_) other_ = subject().Sibling();
        return other_ ? subject_.swap(other_) : CannotDecide("the engine has only one sequence");
      case Kind::kPrompt:
        return Prompt(step);
      case Kind::kGenerate:
        return Generate(step);
    }
  }

  void Begin(const Step& step) {
    int64_t reached = 0;
    if (case_.stream.start == 0) {
      subject().Reset();
    } else if (case_.stream.fed && step.kind == Kind::kBegin && step.count == 0) {
      subject().Restore(comparison_.snapshot());
    } else {
      reached = Plant(step);
    }
    if (reached < step.count && !finding_) Feed({Kind::kFeed, step.count}, 0);
  }

  // Returns the offset of the state that it planted.
  int64_t Plant(const Step& step) {
    const TokenStream& stream = case_.stream;
    std::optional<State> state;
    gauge_.Excluding([&] {
      const bool other = step.kind == Kind::kBeginOther;
      state = other ? PlantedState(config_, stream.start, stream.seed + 1)
                    : comparison_.StateAt(step.count);
      if (!state) state = comparison_.StateAt(0);
    });
    if (!subject().WriteState(state.value()))
      CannotDecide("the engine cannot start from a planted state");
    const int64_t offset = state->position - stream.start;
    gauge_.Excluding([&] { state.reset(); });
    return offset;
  }

  void Time(const Step& step, int64_t tokens, const Stopwatch& stopwatch) {
    if (!step.timed) return;
    result_.timed_seconds += stopwatch.seconds();
    result_.timed_tokens += tokens;
  }

  // Has an engine that gives only some logits give those that are read at these positions.
  void NameLogits(const std::vector<int32_t>& tokens, int64_t begin, int64_t end) {
    subject();
    if (RemoteSubject* const engine = remote(); engine && engine->can().contains("named_logits"))
      engine->NameLogits(comparison_.IdsRead(tokens, begin, end));
  }

  // Returns where the block began that the engine really computed.
  int64_t NoteReuse(int64_t offset, int64_t end) {
    if (!external() || remote()->kind() != EngineKind::kServer) return offset;
    const int64_t reused = remote()->reused();
    result_.prompts.push_back({end, reused, end - reused});
    trigger_.clear();
    doing_ = fmt::format("in a prompt of {}, of which the server reused {}", WithCommas(end),
                         reused == 0 ? "none" : WithCommas(reused));
    return reused;
  }

  void Feed(const Step& step, int64_t offset) {
    const int64_t kept = step.kind == Kind::kFeed ? step.count : step.kept;
    const std::vector<int32_t> block = tokens_.Block(offset, step.count, kept);
    const std::optional<State> before =
        locate_ && kept > 0 ? comparison_.StateAt(offset) : std::nullopt;
    record_ = {};
    subject().Watch(before ? &record_ : nullptr);
    const int64_t rows = LogitRows(step.logits, step.count);
    const int64_t first = step.count - rows;
    NameLogits(tokens_.own(), offset + first, offset + kept);
    const Stopwatch stopwatch;
    const std::vector<float> logits = subject().Feed(block, step.logits);
    Time(step, step.count, stopwatch);
    if (before) Note(record_.FirstMismatch(context_.model, *before, std::span(block).first(kept)));

    const int64_t vocab = config_.vocab;
    const int64_t end = case_.stream.start + offset + step.count;
    if (std::ssize(logits) != rows * vocab)
      return Note(CountMismatch("logits returned", std::ssize(logits), WithCommas(rows * vocab)));
    if (subject().position() != end)
      return Note(CountMismatch("the position", subject().position(), WithCommas(end)));
    const int64_t block_start = NoteReuse(offset, end);
    if (kept > first)
      CompareLogits({tokens_.own(), block_start, offset + first,
                     std::span(logits).first((kept - first) * vocab)});
  }

  void CompareLogits(ReturnedLogits got) {
    if (external()) got.ids = remote()->named_logits();
    const int64_t vocab = config_.vocab;
    // An exact comparison finds such values itself, and can say whether the reference has them too.
    const auto odd =
        exact() ? got.rows.end()
                : std::ranges::find_if(got.rows, [](float x) { return !std::isfinite(x); });
    if (odd != got.rows.end()) {
      const int64_t at = odd - got.rows.begin();
      return Note(
          Finding{{{"logits", got.first + at / vocab, -1, -1, at % vocab, Spell(*odd),
                    "a finite number", ""}},
                  std::isnan(*odd) ? "its logits hold a NaN" : "its logits hold an infinity"},
          FailureKind::kError);
    }
    result_.logit_rows += std::ssize(got.rows) / vocab;
    Note(comparison_.Compare(got));
  }

  void Save() {
    remove_all(snapshot());
    subject().Save(snapshot());
    if (external()) return;  // The protocol allows a snapshot any format and size.
    const auto bytes = static_cast<int64_t>(file_size(snapshot()));
    const int64_t most = StateBytes(config_, position()) + kMostSnapshotOverheadBytes;
    ++promises_;
    if (bytes > most) Note(CountMismatch("snapshot bytes", bytes, "at most " + WithCommas(most)));
  }

  void RestoreBad(bool foreign) {
    if (external()) return CannotDecide("the protocol does not ask an engine to refuse a snapshot");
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
      subject().Restore(bad);
    } catch (const ResourceError&) {
      throw;
    } catch (const InputError&) {
      return;
    }
    Note(CountMismatch(foreign ? "foreign snapshots accepted" : "damaged snapshots accepted", 1,
                       "0"));
  }

  void Prompt(const Step& step) {
    const std::vector<int32_t> text = tokens_.Prompt(step);
    const std::vector<int32_t> prompt(text.begin(), text.begin() + step.count);
    NameLogits(text, step.count - 1, step.count);
    Subject& tested = subject();
    std::string not_stored;
    const Stopwatch stopwatch;
    const std::optional<PromptResult> got = tested.Prompt(prompt, [&](const std::string& line) {
      if (TellsOfFullDisk(line)) not_stored = line;
    });
    // The next prompt would reuse less than a correct cache does.
    if (!not_stored.empty()) throw ResourceError(not_stored);
    if (!got) return CannotDecide("the engine does not offer 'prompt'");
    if (got->reused > 0) Time(step, got->computed, stopwatch);
    result_.prompts.push_back({step.count, got->reused, got->computed});
    if (exact()) return gauge_.Excluding([&] { CompareWithColdRun(prompt, *got); });
    CompareLogits({text, got->reused, step.count - 1, got->logits});
    if (finding_)
      finding_->meaning +=
          fmt::format(", after the prefix cache gave {} tokens", WithCommas(got->reused));
  }

  void Generate(const Step& step) {
    const std::vector<int32_t>& text = tokens_.own();
    NameLogits(text, step.kept - 1, step.count - 1);
    std::vector<float> logits;
    const auto keep = [&](std::span<const float> row) {
      logits.insert(logits.end(), row.begin(), row.end());
    };
    const std::optional<Generation> reply =
        subject().Generate(std::span(text).first(step.kept),
                           {.max_tokens = step.count - step.kept, .on_logits = keep}, nullptr);
    if (!reply) return CannotDecide("the engine does not offer 'generate'");
    result_.prompts.push_back({step.kept, reply->reused, reply->computed});
    const auto [got, expected] =
        std::ranges::mismatch(reply->tokens, std::span(text).subspan(step.kept));
    // The rows after a token that leaves the text are those of another text.
    const int64_t rows = std::min(got - reply->tokens.begin() + 1, std::ssize(reply->tokens));
    const std::span all(logits.data(), rows * config_.vocab);
    CompareLogits({text, reply->reused, step.kept - 1, all.first(config_.vocab)});
    if (finding_) return;
    trigger_ = "in decode steps, ";
    CompareLogits({text, step.kept, step.kept, all.subspan(config_.vocab), true});
    if (finding_ || got == reply->tokens.end()) return;
    trigger_.clear();
    Note(Finding{{{"the generated token", step.kept + rows - 2, -1, -1, -1, std::to_string(*got),
                   std::to_string(*expected), ""}},
                 "a greedy reply does not take the token that should have the top logit",
                 Status::kFail,
                 true});
  }

  // Another engine may reuse what it likes, and the reference makes its cold run.
  void CompareWithColdRun(const std::vector<int32_t>& prompt, const PromptResult& got) {
    if (!prompt_checker_) {
      prompt_checker_.emplace(
          config_, external() ? std::nullopt : std::optional(ReuseForecast(knobs_)),
          external() ? ReferenceSubject(context_.model, knobs_, Numerics::kPublished)
                     : context_.make_subject(context_.model, knobs_));
    }
    Note(prompt_checker_->Compare(prompt, got, subject()));
    ++result_.logit_rows;
    if (!external()) ++result_.states;
  }

  void CompareState() {
    if (!cursor_.on_stream() || position() == 0 ||
        (finding_ && (!locate_ || finding_->status != Status::kFail)))
      return;
    gauge_.Excluding([&] {
      const std::optional<State> expected = comparison_.StateAt(cursor_.offset());
      const std::optional<State> got = expected ? subject().ReadState() : std::nullopt;
      if (!got) return;
      Note(StateMismatch(config_, *got, *expected));
      ++result_.states;
    });
  }

  const RunContext& context_;
  const Config& config_;
  const Case& case_;
  Comparison& comparison_;
  bool locate_;
  ScratchFolder scratch_;
  Knobs knobs_;
  CaseTokens tokens_;
  CaseResult result_;
  std::optional<Finding> finding_;
  std::string doing_, trigger_;  // Of the latest step.
  int64_t promises_ = 0;         // Checks of sizes and refusals.
  StepCursor cursor_;
  FeedRecord record_;
  std::optional<PromptChecker> prompt_checker_;
  MemoryGauge gauge_;  // Starts before the subject exists.
  std::unique_ptr<Subject> own_subject_, other_;
  std::unique_ptr<Subject>& subject_;  // Null until a step needs it.
};

}  // namespace

CaseResult Undecided(const Case& c, std::string_view reason) {
  CaseResult result;
  result.label = c.label;
  result.probe = c.probe;
  result.start = c.stream.start;
  result.end = c.End();
  result.planted = c.stream.planted();
  result.blocks = c.BlockSizes();
  result.detail = reason;
  return result;
}

CaseResult LeftOut(const Case& c, std::string_view reason) {
  CaseResult result = Undecided(c, reason);
  result.status = Status::kSkip;
  return result;
}

CaseResult Failed(const Case& c, std::string_view cause) {
  CaseResult result = Undecided(c, cause);
  result.status = Status::kFail;
  result.failure = FailureKind::kError;
  return result;
}

std::optional<CaseResult> TroubleOf(const Case& c, std::string_view doing,
                                    const std::function<void()>& work) {
  try {
    work();
  } catch (const ResourceError& error) {
    return Undecided(c, ShortageText(error));
  } catch (const InputError& error) {
    return Failed(c, fmt::format("{}: it refused: {}", doing, error.what()));
  }
  return std::nullopt;
}

CaseResult ResultOf(const Case& c, const JobOutcome& outcome) {
  if (outcome.death.empty()) return Deserialised(outcome.bytes);
  if (outcome.out_of_memory) return Undecided(c, "the kernel killed it, as it ran out of memory");
  CaseResult result = Failed(c, outcome.death);
  result.failure = outcome.hung ? FailureKind::kHang : FailureKind::kCrash;
  return result;
}

CaseResult RunCase(const RunContext& context, const Case& c, Comparison& comparison, bool locate) {
  return CaseRunner(context, c, comparison, locate).Run();
}

}  // namespace lockstep
