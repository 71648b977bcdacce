#include "suites/outside/check.h"

#include <fmt/ranges.h>

#include "base/stopwatch.h"
#include "base/units.h"
#include "harness/diagnosis/repro_file.h"
#include "harness/subject/provenance.h"
#include "harness/subject/shortage.h"
#include "model/presets.h"
#include "suites/outside/plan.h"
#include "suites/outside/session.h"
#include "suites/outside/shrink.h"

namespace lockstep {
namespace {

constexpr int kMostCrashes = 3;
constexpr const char* kUnrepeatable = "the engine does not repeat its own bits";

class OutsideCheck {
 public:
  OutsideCheck(const ProbeModel& model, Launcher& launcher, const CheckOptions& options, Path out)
      : launcher_(launcher),
        options_(options),
        plan_(model, options),
        out_(std::move(out)),
        session_(launcher) {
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
    NoteOtherWidths();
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
    if (options_.without_engram) {
      CaseResult& engram = report_.cases.emplace_back();
      engram.label = {"engram", "--without engram", "none", 0};
      engram.detail = "engram was not checked; leave out --without engram";
    }
    DemandWhatWasNamed(options_, OutsidePlan::HowToTellCoverage(), report_.cases);

    NoteReuse();
    Stamp(report_, plan_.settings().model.model, launcher_.environment);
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
    return options_.HasTime(stopwatch_.seconds()) ? "" : kDeadlinePassed;
  }

  void NoteOtherWidths() {
    const ProbeModel& model = plan_.settings().model;
    const Config probes = OutlineOfShape(plan_.groups().front().checkpoint->shape);
    std::vector<std::string> changes;
    for (const auto& [key, width] : {std::pair{"hidden_size", &Config::hidden},
                                     {"num_attention_heads", &Config::heads},
                                     {"o_groups", &Config::o_groups},
                                     {"head_dim", &Config::head_dim},
                                     {"qk_rope_head_dim", &Config::rope_dim},
                                     {"index_head_dim", &Config::index_dim},
                                     {"o_lora_rank", &Config::o_rank}}) {
      if (probes.*width != model.config.*width)
        changes.push_back(fmt::format("{} {}", key, probes.*width));
    }
    if (!changes.empty() && !IsPreset(model.model.name))
      report_.limits.push_back(fmt::format("most probes need other sizes than the model's: {}",
                                           fmt::join(changes, ", ")));
  }

  void NoteReuse() {
    int64_t prompts = 0;
    int64_t tokens = 0;
    int64_t reused = 0;
    int64_t drafted = 0;
    int64_t accepted = 0;
    for (const CaseResult& c : report_.cases) {
      drafted += c.drafted;
      accepted += c.accepted;
      for (const PromptCounts& prompt : c.prompts) {
        ++prompts;
        tokens += prompt.length;
        reused += prompt.reused;
      }
    }
    if (KindOf(can_) == EngineKind::kCacheless)
      report_.limits.emplace_back("the engine has no KV cache, so there were only prefills");
    if (prompts == 0) return;
    if (KindOf(can_) == EngineKind::kServer) {
      report_.notes.push_back(fmt::format(
          "The server says that it reused {} of the {} tokens in {} prompt{}.", WithCommas(reused),
          WithCommas(tokens), WithCommas(prompts), prompts == 1 ? "" : "s"));
      report_.notes.push_back(drafted == 0
                                  ? "It reported no speculation, so its rollback may not have run."
                                  : fmt::format("It speculated, and accepted {} of {} guesses.",
                                                WithCommas(accepted), WithCommas(drafted)));
      if (reused == 0)
        report_.limits.emplace_back("no prompt is known to have hit the prefix cache");
    } else if (reused == 0) {
      report_.notes.emplace_back("Its prefix cache never reused a token.");
    }
  }

  void EstimateOnce() {
    const double left = plan_.NominalSeconds(group_ + 1);
    // The first cases are too short to tell.
    if (estimated_ || left > 0.9 * plan_.NominalSeconds() || report_.Count(Status::kPass) == 0 ||
        !WhyStopped().empty())
      return;
    estimated_ = true;
    if (left > 0)
      options_.say(
          fmt::format("At this engine's speed so far, the rest takes {}.",
                      DurationText(left * stopwatch_.seconds() / (plan_.NominalSeconds() - left))));
  }

  void Add(const Case& c, CaseResult result, Comparison* comparison = nullptr) {
    ++done_in_group_;
    if (!result.revision.empty()) report_.engine_revision = result.revision;
    const bool failed = result.status == Status::kFail;
    if (failed) SayIfPrefillIsRight(c, result);
    report_.cases.push_back(std::move(result));
    if (!failed) return;
    CaseResult& failure = report_.cases.back();
    options_.say(FailureLine(failure));
    Case taken = c;
    if (failure.steps_taken > 0) taken.steps.resize(failure.steps_taken);
    const std::string stem = fmt::format("{}-{}", c.label.suite, ++failures_[c.label.suite]);
    if (comparison != nullptr && !failure.mechanism.empty() && !std::exchange(shrunk_, true)) {
      try {
        taken = ShrinkOutside(
            taken, session_.model().config(), can_,
            [&](const Case& other) { return Run(other, *comparison); },
            [&](const Case& other) { return RunInNewProcess(other, *comparison); }, failure);
      } catch (const Interrupted&) {
        report_.interrupted = true;
      }
    }
    KeepRepro(stem, taken, failure);
  }

  void SayIfPrefillIsRight(const Case& c, CaseResult& failure) const {
    const auto is_right_prefill = [&](const CaseResult& other) {
      return other.probe == c.probe && other.label.name.ends_with(": one feed") &&
             other.status == Status::kPass && other.end > failure.location.position;
    };
    if (failure.mechanism.empty() || !can_.contains("all_logits") ||
        std::ranges::none_of(report_.cases, is_right_prefill))
      return;
    const std::string remark = "; one prefill of the same tokens is right";
    failure.detail.insert(failure.mechanism.size(), remark);
    failure.mechanism += remark;
  }

  void KeepRepro(const std::string& stem, const Case& c, CaseResult& failure) const {
    const OutsideSettings& settings = plan_.settings();
    try {
      failure.repro = WriteRepro(out_, stem,
                                 {.model = PortableName(settings.model.model),
                                  .revision = settings.model.model.revision,
                                  .fault = "",
                                  .c = c,
                                  .found = failure.detail,
                                  .context = settings.context,
                                  .probe_version = kProbeVersion,
                                  .without_engram = !settings.engram,
                                  .bfloat16 = settings.bfloat16,
                                  .full_far = settings.full_far});
    } catch (const InputError& error) {
      failure.detail += fmt::format(" (no repro file: {})", error.what());
    }
  }

  // The first probe to have failed among those that this group relies on.
  std::string FailedBefore(const CaseGroup& group) const {
    for (const auto& [mechanism, name] : failed_probes_) {
      if (group.probe && (mechanism & (group.probe->needs | group.probe->mechanism)) != 0)
        return name;
    }
    return "";
  }

  // Has the engine open the group's checkpoint. If that does not work, it returns why the group's
  // cases are undecided.
  std::optional<std::string> Open() {
    const std::shared_ptr<const TestCheckpoint> checkpoint = plan_.groups()[group_].checkpoint;
    if (checkpoint->name == unopened_.first) return unopened_.second;
    if (plan_.cases(group_).empty()) return "";  // The plan has changed for this engine.
    doing_ = fmt::format("opening the checkpoint '{}'", checkpoint->name);
    const Case first = plan_.cases(group_).front();
    const SlotLimits asked = plan_.LimitsFor(group_);
    const std::optional<CaseResult> trouble =
        session_.Open(*checkpoint, plan_.settings(), asked, first);
    if (!trouble) {
      const bool changed = AdaptTo(session_.engine());
      if (changed || asked.Max(plan_.LimitsFor(group_)) != asked) return Open();
      NoteWhatWasGranted(session_.engine().granted(), asked);
      return std::nullopt;
    }
    // An engine without a draft head may well refuse one's tensors.
    if (checkpoint->name == "draft" && session_.refused() &&
        std::ranges::count(report_.can, "drafts") == 0) {
      report_.notes.push_back(
          fmt::format("The engine has no drafts, as it takes no checkpoint with a draft head ({}).",
                      trouble->detail));
      std::set<std::string> can = plan_.can();
      can.erase("drafts");
      plan_.Adapt(can, kMaxContext);
      return "";
    }
    // Some engines refuse a shape with an assertion.
    if (checkpoint->name == "far" && trouble->failure != FailureKind::kHang) {
      report_.notes.push_back(fmt::format(
          "The far probes ran on a checkpoint with the whole skeleton, in place of one with two "
          "layers ({}).",
          trouble->detail));
      plan_.UseFullFarCheckpoint();
      return Open();
    }
    unopened_ = {checkpoint->name, trouble->detail};
    if (trouble->status != Status::kFail) return trouble->detail;
    Add(first, *trouble);
    // If it has never started, it will not now.
    CountCrash(launcher_.started.contains(launcher_.command) ? trouble->failure
                                                             : FailureKind::kHang);
    return unopened_.second = "the engine crashed or hung while it opened the checkpoint";
  }

  // Returns why the cases that it did not come to are undecided.
  std::string RunGroup() {
    const auto runs = [](const Case& c) { return c.left_out.empty(); };
    if (!WhyStopped().empty() || std::ranges::none_of(plan_.cases(group_), runs))
      return std::string(WhyStopped());
    if (const std::optional<std::string> why_not = Open()) return *why_not;
    const CaseGroup& group = plan_.groups()[group_];
    int64_t end = 0;
    for (const Case& c : plan_.cases(group_)) end = std::max(end, c.End());
    const std::unique_ptr<Comparison> comparison =
        group.MakeComparison(session_.model(), options_.knobs, end, FailedBefore(group));
    bool repeats = true;
    for (const Case& c : plan_.cases(group_)) {
      if (!WhyStopped().empty()) break;
      if (!runs(c) || !repeats) {
        Add(c, LeftOut(c, runs(c) ? kUnrepeatable : c.left_out));
      } else if (c.End() > max_context_) {
        Add(c, Undecided(c, fmt::format("the engine's context ends at {} tokens",
                                        WithCommas(max_context_))));
      } else {
        const CaseResult result = Run(c, *comparison);
        repeats = !DiffersByChance(c, *comparison, result);
        if (!repeats) WithdrawPasses(group);
        if (result.status == Status::kFail && group.probe)
          failed_probes_.emplace_back(group.probe->mechanism, group.name);
        Add(c, repeats ? result : LeftOut(c, kUnrepeatable), comparison.get());
      }
    }
    return std::string(WhyStopped());
  }

  // Takes note of what the engine says of itself. True if the checkpoints have changed for it.
  bool AdaptTo(const RemoteSubject& engine) {
    report_.engine = engine.name();
    report_.isa = engine.build().isa;
    report_.threads = engine.build().threads;
    std::set<std::string> said(report_.can.begin(), report_.can.end());
    said.insert(engine.can().begin(), engine.can().end());
    report_.can.assign(said.begin(), said.end());
    const EngineKind earlier_kind = KindOf(std::exchange(can_, engine.can()));
    // Only on a checkpoint with a draft head does it say whether it has drafts.
    if (!session_.model().config().has_draft()) {
      can_.erase("drafts");
      if (plan_.can().contains("drafts") || engine.kind() != KindOf(plan_.can()))
        can_.insert("drafts");
    }
    max_context_ = engine.max_context();
    const int64_t wanted = plan_.settings().context;
    // Several slots may share the context that one has alone.
    const bool shortened =
        plan_.Adapt(can_, engine.granted().slots > 1 ? kMaxContext : max_context_);
    if (engine.kind() != earlier_kind)
      options_.say(fmt::format("The engine keeps no sequence, so it gets {}.", plan_.Text()));
    if (!shortened) return false;
    report_.limits.push_back(fmt::format(
        "the engine's context is {} tokens, so the far probes cross {} in place of {}",
        WithCommas(max_context_), WithCommas(plan_.settings().context), WithCommas(wanted)));
    return true;
  }

  void NoteWhatWasGranted(const SlotLimits& granted, const SlotLimits& asked) {
    SlotLimits limits = plan_.limits();
    if (can_.contains("slots") && granted.slots < std::min(asked.slots, limits.slots)) {
      limits.slots = granted.slots;
      report_.limits.push_back(
          fmt::format("the engine grants only {} of {} slots", granted.slots, asked.slots));
    }
    if (can_.contains("rollback") &&
        granted.max_reject < std::min(asked.max_reject, limits.max_reject)) {
      limits.max_reject = granted.max_reject;
      report_.limits.push_back(
          fmt::format("the engine takes back at most {} tokens", granted.max_reject));
    }
    plan_.Limit(limits);
  }

  // Whether the case differs from the engine's own bits, and those are not repeatable anyway.
  // Without the promise `invariant`, that is no fault.
  bool DiffersByChance(const Case& c, Comparison& comparison, const CaseResult& result) {
    if (result.against != Against::kItself || result.failure != FailureKind::kMismatch ||
        can_.contains("invariant"))
      return false;
    const Case& repeat = plan_.cases(group_).front();
    return &c == &repeat || Run(c, comparison).status == Status::kPass ||
           Run(repeat, comparison).failure == FailureKind::kMismatch;
  }

  // Bits that were equal by chance have shown nothing.
  void WithdrawPasses(const CaseGroup& group) {
    for (CaseResult& result : report_.cases) {
      if (result.probe != group.name || result.status != Status::kPass) continue;
      result.status = Status::kSkip;
      result.detail = kUnrepeatable;
    }
  }

  void CountCrash(FailureKind failure) {
    crashes_ += failure == FailureKind::kHang    ? kMostCrashes
                : failure == FailureKind::kCrash ? 1
                                                 : 0;
  }

  CaseResult Run(const Case& c, Comparison& comparison) {
    CaseResult result = session_.Run(c, comparison, [&](const std::string& doing) {
      doing_ = c.probe + ": " + doing;
      return options_.HasTime(stopwatch_.seconds());
    });
    CountCrash(result.failure);
    return result;
  }

  // As `repro` would run it.
  CaseResult RunInNewProcess(const Case& c, Comparison& comparison) {
    const SlotLimits usual = session_.limits();
    session_.Restart(c.Limits());
    CaseResult result = Run(c, comparison);
    if (usual != c.Limits()) session_.Restart(usual);
    return result;
  }

  Launcher& launcher_;
  const CheckOptions& options_;
  OutsidePlan plan_;
  Path out_;
  EngineSession session_;
  std::set<std::string> can_;
  int64_t max_context_ = 0;
  std::pair<std::string, std::string> unopened_;  // The last checkpoint that did not open, and why.
  std::vector<std::pair<Mechanism, std::string>> failed_probes_;
  bool shrunk_ = false;  // Only the first failure with a diagnosis is.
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

CheckReport CheckOutside(const ProbeModel& model, Launcher& launcher, const CheckOptions& options,
                         const Path& out) {
  return OutsideCheck(model, launcher, options, out).Run();
}

}  // namespace lockstep
