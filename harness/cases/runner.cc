#include "harness/cases/runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory_gauge.h"
#include "base/units.h"
#include "golden/compare.h"
#include "harness/cases/locate.h"
#include "harness/cases/prompt_checker.h"
#include "harness/cases/step_text.h"
#include "harness/cases/tampering.h"
#include "harness/protocol/process.h"
#include "harness/subject/shortage.h"

namespace lockstep {
namespace {

// What a snapshot may take beyond the state that it holds.
constexpr int64_t kMostSnapshotOverheadBytes = 4096;
constexpr int64_t kSmallStateTokens = 1 << 16;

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
    result_.against =
        exact() && c.Lengths() == Case().Lengths() ? Against::kColdRun : comparison.against();
    result_.status = Status::kPass;
  }

  CaseResult Run() {
    comparison_.Begin();
    for (size_t i = 0; i < case_.steps.size() && !finding_; i += case_.BatchAt(i).size()) {
      Describe(case_.steps[i]);
      if (!context_.go_on(doing_)) return Undecided(case_, kDeadlinePassed);
      TakeAndCompare(case_.BatchAt(i));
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
  using Spot = StepCursor::Spot;

  bool external() const { return context_.external != nullptr; }
  RemoteSubject* remote() const { return external() ? context_.external->remote() : nullptr; }
  bool exact() const { return comparison_.against() <= Against::kColdRun; }
  int64_t PositionOf(const Spot& spot) const { return spot.Position(case_.stream); }
  Path snapshot() const { return scratch_.path() / "snapshot"; }

  Subject& subject() {
    if (!subject_) {
      subject_ = context_.make_subject(context_.model, knobs_);
      subject_->Reserve(case_.Limits());
    }
    return *subject_;
  }
  Subject& SubjectAt(int64_t slot) {
    subject().Select(slot);
    return *subject_;
  }

  // Findings from here on are of this step, which the cursor has not taken yet.
  void Describe(const Step& step) {
    const size_t index = &step - case_.steps.data();
    const Spot spot = cursor_.At(step);
    doing_ = StepCircumstances(case_, index, PositionOf(spot));
    trigger_ = StepTrigger(case_, index, PositionOf(spot));
    const bool restarts = step.kind == Kind::kBegin || step.kind == Kind::kPrompt;
    block_ = {restarts ? case_.stream.OfText(step.text).start : PositionOf(spot),
              step.kind == Kind::kPrompt ? 0 : step.count};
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

  // `steps` are a batch, or a single step.
  void TakeAndCompare(std::span<const Step> steps) {
    const Step& first = steps.front();
    result_.steps_taken += std::ssize(steps);
    try {
      first.Feeds() ? Feed(steps) : first.kind == Kind::kGenerate ? Generate(steps) : Take(first);
      for (const Step& step : steps) cursor_.Take(step);
      CompareStatesAfter(steps);
      if (first.kind == Kind::kRestore && subject().position() != PositionOf(cursor_.At(first))) {
        Note(CountMismatch("the position", subject().position(),
                           WithCommas(PositionOf(cursor_.At(first)))),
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
    location.surroundings = Surroundings(config_, knobs_, location, block_.first, block_.second);
  }

  void Take(const Step& step) {
    if (step.kind == Kind::kReopen) return subject_.reset();
    Subject& tested = SubjectAt(cursor_.SlotOf(step));
    switch (step.kind) {
      case Kind::kBegin:
      case Kind::kBeginOther:
        return Begin(step);
      case Kind::kSave:
        return Save(PositionOf(cursor_.At(step)));
      case Kind::kRestore:
        return tested.Restore(snapshot());
      case Kind::kRestoreDamaged:
      case Kind::kRestoreForeign:
        return RestoreBad(step.kind == Kind::kRestoreForeign);
      case Kind::kPrompt:
        return Prompt(step);
      case Kind::kDraft:
        return MakeDraft(cursor_.At(step));
      default:
        return;
    }
  }

  void Begin(const Step& step) {
    const TokenStream stream = case_.stream.OfText(step.text);
    int64_t reached = 0;
    if (stream.start == 0) {
      subject().Reset();
    } else if (stream.fed && step.kind == Kind::kBegin && step.count == 0) {
      subject().Restore(comparison_.snapshot());
    } else {
      reached = Plant(step);
    }
    if (reached >= step.count || finding_) return;
    const Step feed{.kind = Kind::kFeed, .count = step.count, .slot = step.slot};
    std::vector<Entry> entries(1);
    Prepare(feed, {step.text}, entries[0]);
    FeedAndCompare(entries);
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
    if (offset == 0 && reused > 0)
      CannotDecide(
          "a prompt that had to be cold came from the prefix cache; the server must honour "
          "cache_salt");
    return reused;
  }

  // One feed of a pass.
  struct Entry {
    const Step* step;
    Spot spot;
    int64_t slot;
    std::vector<int32_t> block;
    std::optional<State> before;  // If its stages are to be compared.
    FeedRecord record;
  };

  void Prepare(const Step& step, const Spot& spot, Entry& entry) {
    entry.step = &step;
    entry.spot = spot;
    entry.slot = cursor_.SlotOf(step);
    entry.block = tokens_.Block(spot, step.count, step.OwnTokens());
    if (locate_ && step.OwnTokens() > 0)
      entry.before = comparison_.OfText(spot.text).StateAt(spot.offset);
  }

  void Feed(std::span<const Step> steps) {
    std::vector<Entry> entries(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) Prepare(steps[i], cursor_.At(steps[i]), entries[i]);
    FeedAndCompare(entries);
  }

  std::vector<std::vector<float>> RunPass(std::span<const SlotFeed> feeds) {
    if (feeds[0].in_batch || feeds[0].reject > 0) return subject().FeedBatch(feeds);
    Subject& tested = SubjectAt(feeds[0].slot);
    tested.Watch(feeds[0].tap);
    std::vector<std::vector<float>> logits(1);
    logits[0] = tested.Feed(feeds[0].tokens, feeds[0].logits);
    tested.Watch(nullptr);
    return logits;
  }

  void FeedAndCompare(std::span<Entry> entries) {
    std::vector<SlotFeed> feeds;
    int64_t tokens = 0;
    for (Entry& entry : entries) {
      const Step& step = *entry.step;
      feeds.push_back({entry.slot, entry.block, step.logits, step.reject,
                       entry.before ? &entry.record : nullptr, step.batch > 0});
      tokens += step.count;
    }
    // An engine that gives only some logits takes no batches.
    const Step& step = *entries[0].step;
    const Spot& spot = entries[0].spot;
    NameLogits(tokens_.own(spot.text),
               spot.offset + step.count - LogitRows(step.logits, step.count),
               spot.offset + step.OwnTokens());
    const Stopwatch stopwatch;
    const std::vector<std::vector<float>> logits = RunPass(feeds);
    Time(step, tokens, stopwatch);
    for (size_t i = 0; i < entries.size() && !finding_; ++i) {
      if (entries.size() > 1) Describe(*entries[i].step);
      CompareFeed(entries[i], logits[i]);
    }
  }

  void CompareFeed(const Entry& entry, std::span<const float> logits) {
    const Step& step = *entry.step;
    const int64_t kept = step.OwnTokens();
    const int64_t offset = entry.spot.offset;
    if (entry.before)
      Note(entry.record.FirstMismatch(context_.model, *entry.before,
                                      std::span(entry.block).first(kept)));

    const int64_t vocab = config_.vocab;
    const int64_t rows = LogitRows(step.logits, step.count);
    const int64_t first = step.count - rows;
    const int64_t end = PositionOf(entry.spot) + step.count - step.reject;
    if (std::ssize(logits) != rows * vocab)
      return Note(CountMismatch("logits returned", std::ssize(logits), WithCommas(rows * vocab)));
    if (SubjectAt(entry.slot).position() != end)
      return Note(CountMismatch("the position", subject().position(), WithCommas(end)));
    const int64_t block_start = NoteReuse(offset, end);
    const std::vector<int32_t> rejected =
        std::exchange(rejected_[entry.slot], {entry.block.end() - step.reject, entry.block.end()});
    if (kept <= first) return;
    CompareLogits({.tokens = tokens_.own(entry.spot.text),
                   .block_start = block_start,
                   .first = offset + first,
                   .rows = logits.first((kept - first) * vocab),
                   .text = entry.spot.text,
                   .rejected = rejected});
  }

  void MakeDraft(const Spot& spot) {
    const int32_t lead = tokens_.Lead(spot);
    const Draft draft = subject().MakeDraft(lead);
    result_.logit_rows += config_.draft.places;
    Note(comparison_.OfText(spot.text).CompareDraft(
        {tokens_.own(spot.text), spot.offset, lead, draft}));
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
    Note(comparison_.OfText(got.text).Compare(got));
  }

  void Save(int64_t position) {
    remove_all(snapshot());
    subject().Save(snapshot());
    if (external()) return;  // The protocol allows a snapshot any format and size.
    const auto bytes = static_cast<int64_t>(file_size(snapshot()));
    const int64_t most =
        StateBytes(config_, position) + DraftBytes(config_, position) + kMostSnapshotOverheadBytes;
    ++promises_;
    if (bytes > most) Note(CountMismatch("snapshot bytes", bytes, "at most " + WithCommas(most)));
  }

  void RestoreBad(bool foreign) {
    if (external()) return CannotDecide("the protocol does not ask an engine to refuse a snapshot");
    const Path bad = scratch_.path() / "bad";
    gauge_.Excluding([&] {
      if (!foreign) return WriteDamagedCopy(snapshot(), bad);
      const auto twin = context_.make_subject(TwinOf(context_.model, scratch_.path() / "twin"),
                                              OnThisCpu(knobs_));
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

  void Generate(std::span<const Step> steps) {
    subject();
    if (!external() || !remote()->can().contains("generate"))
      return CannotDecide("the engine does not offer 'generate'");
    std::set<int32_t> ids;
    std::vector<ReplyRequest> requests;
    for (const Step& step : steps) {
      const std::vector<int32_t>& text = tokens_.own(step.text);
      std::ranges::copy(comparison_.IdsRead(text, step.kept - 1, step.count - 1),
                        std::inserter(ids, ids.end()));
      requests.push_back({std::span(text).first(step.kept), step.count - step.kept});
    }
    remote()->NameLogits({ids.begin(), ids.end()});
    const std::vector<GreedyReply> replies = remote()->GenerateAll(requests);
    for (size_t i = 0; i < steps.size() && !finding_; ++i) {
      Describe(steps[i]);
      CompareReply(steps[i], replies[i].generation, replies[i].logits);
    }
  }

  void CompareReply(const Step& step, const Generation& reply, std::span<const float> logits) {
    const std::vector<int32_t>& text = tokens_.own(step.text);
    result_.prompts.push_back({step.kept, reply.reused, reply.computed});
    result_.drafted += reply.drafted;
    result_.accepted += reply.accepted;
    const auto [got, expected] =
        std::ranges::mismatch(reply.tokens, std::span(text).subspan(step.kept));
    // The rows after a token that leaves the text are those of another text.
    const int64_t rows =
        std::min<int64_t>(got - reply.tokens.begin() + 1, std::ssize(reply.tokens));
    const std::span all = logits.first(rows * config_.vocab);
    CompareLogits({text, reply.reused, step.kept - 1, all.first(config_.vocab)});
    if (finding_) return;
    const std::string trigger = trigger_;
    trigger_ += reply.drafted > 0 ? "in speculative decode steps, " : "in decode steps, ";
    CompareLogits({text, step.kept, step.kept, all.subspan(config_.vocab), true});
    if (finding_ || got == reply.tokens.end()) return;
    trigger_ = trigger;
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

  // A state is compared at the end of a run of feeds, after a restore and after a draft. A small
  // one is compared after each rollback too.
  void CompareStatesAfter(std::span<const Step> steps) {
    const Step* const next = &steps.back() == &case_.steps.back() ? nullptr : &steps.back() + 1;
    bool due = locate_ || next == nullptr || (next->kind != Kind::kFeed && next->reject == 0);
    for (const Step& step : steps) {
      const bool restores = step.kind == Kind::kRestore || step.kind == Kind::kRestoreDamaged ||
                            step.kind == Kind::kRestoreForeign;
      if (locate_ || restores || step.Feeds() || step.kind == Kind::kDraft)
        uncompared_.insert(cursor_.SlotOf(step));
      due |= restores || step.kind == Kind::kDraft ||
             (step.reject > 0 && PositionOf(cursor_.At(step)) < kSmallStateTokens);
    }
    if (!due || external()) return;
    for (const int64_t slot : std::exchange(uncompared_, {})) CompareState(slot);
    if (subject_) subject_->Select(cursor_.SlotOf(steps.front()));
  }

  void CompareState(int64_t slot) {
    const Spot spot = cursor_.InSlot(slot);
    if (!spot.on_stream || PositionOf(spot) == 0 ||
        (finding_ && (!locate_ || finding_->status != Status::kFail)))
      return;
    gauge_.Excluding([&] {
      const std::optional<State> expected = comparison_.OfText(spot.text).StateAt(spot.offset);
      const std::optional<State> got = expected ? SubjectAt(slot).ReadState() : std::nullopt;
      if (!got) return;
      const bool was_right = !finding_;
      Note(StateMismatch(config_, *got, *expected));
      if (was_right && finding_ && case_.Limits().slots > 1)
        doing_ += fmt::format(", then in slot {}", slot);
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
  std::pair<int64_t, int64_t> block_;  // The latest step's first position, and its tokens.
  std::set<int64_t> uncompared_;       // Slots whose states have changed since they were compared.
  std::map<int64_t, std::vector<int32_t>> rejected_;  // By slot, of its latest feed.
  std::optional<PromptChecker> prompt_checker_;
  MemoryGauge gauge_;  // Starts before the subject exists.
  std::unique_ptr<Subject> own_subject_;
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
