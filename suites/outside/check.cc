#include "suites/outside/check.h"

#include "base/stopwatch.h"
#include "base/units.h"
#include "harness/diagnosis/repro_file.h"
#include "harness/subject/provenance.h"
#include "harness/subject/shortage.h"
#include "suites/outside/open_group.h"
#include "suites/outside/plan.h"

namespace lockstep {
namespace {

constexpr int kMostCrashes = 3;
constexpr const char* kUnrepeatable = "the engine does not repeat its own bits";

class OutsideCheck {
 public:
  OutsideCheck(const Model& model, Launcher& launcher, const CheckOptions& options, Path out)
      : launcher_(launcher), options_(options), plan_(model, options), out_(std::move(out)) {
    SetEngineKnobs(launcher, plan_.settings());
    launcher.waiting = [this] { options_.progress(group_, plan_.groups().size(), doing_); };
  }
  OutsideCheck(const OutsideCheck&) = delete;
  OutsideCheck& operator=(const OutsideCheck&) = delete;
  ~OutsideCheck() {
    launcher_.waiting = [] {};
  }

  CheckReport Run() {
    report_.engine = Excerpt(launcher_.command);
    report_.engine_command = launcher_.command;
    options_.say(fmt::format("Checking {}. That takes a NumPy engine {}.", plan_.Text(),
                             DurationText(plan_.NominalSeconds())));
    for (; group_ < plan_.groups().size(); ++group_) {
      done_in_group_ = 0;
      std::string why_rest_undecided;
      try {
        why_rest_undecided = RunGroup();
      } catch (const Interrupted&) {
        report_.interrupted = true;
        why_rest_undecided = kInterrupted;
      } catch (const ResourceError& error) {
        why_rest_undecided = ShortageText(error);
      }
      for (const Case& c : std::span(plan_.cases(group_)).subspan(done_in_group_))
        Add(c, c.left_out.empty() ? Undecided(c, why_rest_undecided) : LeftOut(c, c.left_out));
      EstimateOnce();
    }
    while (launcher_.signals.Came()) report_.interrupted = true;
    DemandWhatWasNamed(options_, OutsidePlan::HowToTellCoverage(), report_.cases);

    int64_t most_reused = kNone;
    for (const CaseResult& c : report_.cases) {
      for (const PromptCounts& prompt : c.prompts)
        most_reused = std::max(most_reused, prompt.reused);
    }

    if (most_reused == 0) report_.notes.emplace_back("Its prefix cache never reused a token.");
    Stamp(report_, plan_.settings().model, launcher_.environment);
    report_.seed = options_.seed;
    report_.minutes_allowed = options_.minutes.value_or(0);
    report_.seconds = stopwatch_.seconds();
    return report_;
  }

 private:
  // Empty while the check goes on.
  std::string_view WhyStopped() const {
    if (report_.interrupted) return kInterrupted;
    if (options_.fail_fast && !failures_.empty()) return kFailedFast;
    if (crashes_ >= kMostCrashes) return "the engine has crashed or hung too often";
    return options_.HasTime(stopwatch_.seconds()) ? "" : kOutOfTime;
  }

  void EstimateOnce() {
    if (estimated_ || report_.Count(Status::kPass) == 0 || !WhyStopped().empty()) return;
    estimated_ = true;
    const double left = plan_.NominalSeconds(group_ + 1);
    if (left > 0)
      options_.say(
          fmt::format("At this engine's speed so far, the rest takes {}.",
                      DurationText(left * stopwatch_.seconds() / (plan_.NominalSeconds() - left))));
  }

  void Add(Case c, CaseResult result) {
    ++done_in_group_;
    if (result.status == Status::kFail) {
      options_.say(FailureLine(result));
      if (result.steps_taken > 0) c.steps.resize(result.steps_taken);
      const OutsideSettings& settings = plan_.settings();
      try {
        result.repro =
            WriteRepro(out_, fmt::format("{}-{}", c.label.suite, ++failures_[c.label.suite]),
                       {PortableName(settings.model), settings.model.revision, "", c, result.detail,
                        settings.context});
      } catch (const InputError& error) {
        result.detail += fmt::format(" (no repro file: {})", error.what());
      }
    }
    report_.cases.push_back(std::move(result));
  }

  // Returns why the cases that it did not come to are undecided.
  std::string RunGroup() {
    const auto runs = [](const Case& c) { return c.left_out.empty(); };
    if (!WhyStopped().empty() || std::ranges::none_of(plan_.cases(group_), runs))
      return std::string(WhyStopped());
    doing_ = plan_.groups()[group_].name + ": starting the engine";
    std::optional<OpenGroup> open(std::in_place, launcher_, plan_.groups()[group_],
                                  plan_.settings());
    const Case first = plan_.cases(group_).front();
    if (const std::optional<CaseResult> trouble = open->Start(first)) {
      if (trouble->status != Status::kFail) return trouble->detail;
      Add(first, *trouble);
      // If it has never started, it will not now.
      CountCrash(launcher_.started.contains(launcher_.command) ? trouble->failure
                                                               : FailureKind::kHang);
      return "the engine crashed or hung while it opened the checkpoint";
    }
    const int64_t max_context = open->engine().max_context();
    if (Meet(open->engine())) {
      open.reset();
      return RunGroup();
    }
    bool repeats = true;
    for (const Case& c : plan_.cases(group_)) {
      if (!WhyStopped().empty()) break;
      if (!runs(c) || !repeats) {
        Add(c, LeftOut(c, runs(c) ? kUnrepeatable : c.left_out));
      } else if (c.End() > max_context) {
        Add(c, Undecided(c, fmt::format("the engine's context ends at {} tokens",
                                        WithCommas(max_context))));
      } else {
        const CaseResult result = Run(*open, c);
        repeats = !DiffersByChance(*open, c, result);
        Add(c, repeats ? result : LeftOut(c, kUnrepeatable));
      }
    }
    return std::string(WhyStopped());
  }

  // Takes note of what the engine says of itself. True if the checkpoints have changed for it.
  bool Meet(const RemoteSubject& engine) {
    report_.engine = engine.name();
    report_.isa = engine.build().isa;
    report_.threads = engine.build().threads;
    report_.can.assign(engine.can().begin(), engine.can().end());
    const int64_t wanted = plan_.settings().context;
    if (!plan_.Adapt(engine.can(), engine.max_context())) return false;
    report_.limits.push_back(
        fmt::format("the engine's context is {} tokens, so the far probes cross {} in place of {}",
                    WithCommas(engine.max_context()), WithCommas(plan_.settings().context),
                    WithCommas(wanted)));
    return true;
  }

  // Whether the case differs from the engine's own bits, and those are not repeatable anyway.
  // Without the promise `invariant`, that is no fault.
  bool DiffersByChance(OpenGroup& open, const Case& c, const CaseResult& result) {
    if (result.against != Against::kItself || result.failure != FailureKind::kMismatch ||
        std::ranges::count(report_.can, "invariant") > 0)
      return false;
    const Case& repeat = plan_.cases(group_).front();
    return &c == &repeat || Run(open, c).status == Status::kPass ||
           Run(open, repeat).failure == FailureKind::kMismatch;
  }

  void CountCrash(FailureKind failure) {
    crashes_ += failure == FailureKind::kHang    ? kMostCrashes
                : failure == FailureKind::kCrash ? 1
                                                 : 0;
  }

  CaseResult Run(OpenGroup& open, const Case& c) {
    CaseResult result = open.Run(c, [&](const std::string& doing) {
      doing_ = c.probe + ": " + doing;
      return options_.HasTime(stopwatch_.seconds());
    });
    CountCrash(result.failure);
    return result;
  }

  Launcher& launcher_;
  const CheckOptions& options_;
  OutsidePlan plan_;
  Path out_;
  Stopwatch stopwatch_;
  CheckReport report_;
  std::map<std::string, int64_t> failures_;  // By suite.
  int crashes_ = 0;
  size_t group_ = 0;
  size_t done_in_group_ = 0;
  bool estimated_ = false;
  std::string doing_;
};

}  // namespace

CheckReport CheckOutside(const Model& model, Launcher& launcher, const CheckOptions& options,
                         const Path& out) {
  return OutsideCheck(model, launcher, options, out).Run();
}

}  // namespace lockstep
