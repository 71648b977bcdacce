#include "suites/outside/session.h"

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"
#include "base/units.h"
#include "golden/compare.h"
#include "harness/cases/mismatch.h"

namespace lockstep {
namespace {

// "in a block of 127 that starts at the odd position 255", and what came before it.
std::string Circumstances(const Case& c, size_t index, int64_t position) {
  const Step& step = c.steps[index];
  if (step.kind != Step::Kind::kFeed && step.kind != Step::Kind::kStray)
    return "at " + StepText(step, c.stream);
  std::string text = position == 0 ? fmt::format("in a first feed of {}", WithCommas(step.count))
                     : step.count == 1
                         ? fmt::format("in a single step at {}", WithCommas(position))
                         : fmt::format("in a block of {} that starts at the {} position {}",
                                       WithCommas(step.count), position % 2 == 0 ? "even" : "odd",
                                       WithCommas(position));
  if (step.count > 1 && step.logits == Logits::kLast) text += ", with only its last logits";
  if (step.kind == Step::Kind::kStray)
    text += fmt::format(", with other tokens from {} on", WithCommas(position + step.kept));
  while (index > 0 && c.steps[index].kind == Step::Kind::kFeed) --index;
  return text + (c.steps[index].kind == Step::Kind::kRestore ? ", after a restore" : "");
}

}  // namespace

Session::Session(Launcher& launcher, const CaseGroup& trial, const Path& folder)
    : launcher_(launcher),
      trial_(trial),
      model_(trial.model(folder)),
      assessor_(trial.assessor(model_)) {}

RemoteSubject& Session::engine() {
  return engine_ ? *engine_ : engine_.emplace(launcher_, *model_.checkpoint);
}

CaseResult Session::Run(Case& c, const GoOn& go_on) {
  text_ = assessor_->Text(c.stream.seed);
  other_text_ = assessor_->Text(c.stream.seed + 1);
  CaseResult result = Skipped(c, "");
  result.against = assessor_->against();
  breakdown_.reset();
  mismatched_ = false;
  assessor_->Begin();
  std::optional<Finding> finding;
  std::string doing;
  StepCursor cursor;
  size_t taken = 0;
  bool finished = false;
  try {
    for (; taken < c.steps.size() && !finding; ++taken) {
      doing = Circumstances(c, taken, cursor.offset());
      if (!go_on(doing))
        return Skipped(c, fmt::format("{}{}", kOutOfTime,
                                      cursor.offset() > 4096
                                          ? "; it came to position " + WithCommas(cursor.offset())
                                          : ""));
      finding = Take(c.steps[taken], cursor, result);
      cursor.Take(c.steps[taken]);
    }
    const std::optional<Finding> overall =
        result.logit_rows > 0 ? assessor_->End(result) : std::nullopt;
    if (!finding && overall) doing = c.label.name;
    if (!finding) finding = overall;
    finished = true;
  } catch (const EngineBroke& broke) {
    breakdown_ = broke.how;
    finding = {{}, broke.what()};
  } catch (const InputError& error) {
    finding = {{}, fmt::format("it refused: {}", error.what())};
  }
  result.status = !finding ? Status::kPass : finding->status;
  if (!finding) return result.logit_rows > 0 ? result : Skipped(c, "nothing could be compared");
  if (!finished) {
    ++taken;
    engine_.reset();
    result.log_end = launcher_.log.End();
  }
  mismatched_ = finished && !finding->broken;
  result.location = finding->location;
  result.essential = result.status == Status::kSkip;
  const std::string where =
      result.location.position < 0
          ? ""
          : fmt::format(", at position {}", WithCommas(result.location.position));
  result.detail = fmt::format("{}{}: {}", doing, where, finding->meaning);
  c.steps.resize(std::min(taken, c.steps.size()));
  return result;
}

std::vector<int32_t> Session::Branched(int64_t kept) const {
  std::vector<int32_t> text = text_;
  std::copy(other_text_.begin() + kept, other_text_.end(), text.begin() + kept);
  return text;
}

std::optional<Finding> Session::Take(const Step& step, const StepCursor& cursor,
                                     CaseResult& result) {
  using Kind = Step::Kind;
  const int64_t at = step.kind == Kind::kPrompt ? 0 : cursor.offset();
  if (step.kind != Kind::kBegin && at + step.count > std::ssize(text_)) {
    throw std::range_error(
        fmt::format("the steps go past the {} tokens of '{}'", text_.size(), trial_.name));
  }
  const Path snapshot = launcher_.scratch.path() / "snapshot";
  switch (step.kind) {
    case Kind::kBegin:
    case Kind::kBeginOther:
      engine().Reset();
      return step.count == 0 ? std::nullopt : Take({Kind::kFeed, step.count}, StepCursor(), result);
    case Kind::kSave:
      remove_all(snapshot);
      saved_position_ = at;
      engine().Save(snapshot);
      return std::nullopt;
    case Kind::kRestore:
      engine().Restore(snapshot);
      if (engine().position() == saved_position_) return std::nullopt;
      return Finding{
          CountMismatch("the position", engine().position(), WithCommas(saved_position_)).location,
          "it is not where it was saved", Status::kFail, true};
    case Kind::kReopen:
      engine_.reset();
      return std::nullopt;
    case Kind::kPrompt: {
      const std::vector<int32_t> text = step.kept == step.count ? text_ : Branched(step.kept);
      const std::optional<PromptResult> prompted =
          engine().Prompt(std::span(text).first(step.count), nullptr);
      if (!prompted) return Finding{{}, "the engine does not offer 'prompt'", Status::kSkip};
      result.turns.push_back({step.count, prompted->reused, prompted->computed});

      std::optional<Finding> finding =
          Judge({text, prompted->reused, step.count - 1, prompted->logits}, result);
      if (finding)
        finding->meaning +=
            fmt::format(", after the prefix cache gave {} tokens", WithCommas(prompted->reused));
      return finding;
    }
    case Kind::kFeed:
    case Kind::kStray:
      break;
    default:
      throw std::range_error("an outside engine cannot be given " + StepText(step, {}));
  }
  const int64_t kept = step.kind == Kind::kFeed ? step.count : step.kept;
  std::vector<int32_t> block(text_.begin() + at, text_.begin() + at + kept);
  block.insert(block.end(), other_text_.begin() + at + kept, other_text_.begin() + at + step.count);
  RemoteSubject& subject = engine();
  const Stopwatch stopwatch;
  const std::vector<float> logits = subject.Feed(block, step.logits);
  if (step.timed) {
    result.timed_seconds += stopwatch.seconds();
    result.timed_tokens += step.count;
  }
  const int64_t first = step.count - LogitRows(step.logits, step.count);
  if (kept <= first) return std::nullopt;
  return Judge(
      {text_, at, at + first, std::span(logits).first((kept - first) * model_.config().vocab)},
      result);
}

std::optional<Finding> Session::Judge(const Answer& answer, CaseResult& result) {
  const int64_t vocab = model_.config().vocab;
  const auto odd = std::ranges::find_if(answer.rows, [](float x) { return !std::isfinite(x); });
  if (odd != answer.rows.end()) {
    const int64_t at = odd - answer.rows.begin();
    result.log_end = launcher_.log.End();
    return Finding{{"logits", answer.first + at / vocab, -1, -1, at % vocab, Spell(*odd),
                    "a finite number", ""},
                   std::isnan(*odd) ? "its logits hold a NaN" : "its logits hold an infinity",
                   Status::kFail,
                   true};
  }
  result.logit_rows += std::ssize(answer.rows) / vocab;
  return assessor_->Assess(answer);
}

}  // namespace lockstep
