#include "suites/outside/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "harness/cases/exact_comparison.h"
#include "harness/cases/runner.h"
#include "harness/subject/provenance.h"
#include "model/presets.h"
#include "suites/outside/case_groups.h"
#include "suites/probes/design.h"
#include "suites/probes/probe.h"

namespace lockstep {
namespace {

constexpr double kOutsideMinutes = 5;
// Without --minutes, the far probe and each trial's essential cases may take the check to this
// multiple.
constexpr double kOvertime = 3;
constexpr int kMostBreakdowns = 3;
constexpr const char* kUnrepeatable = "the engine does not repeat its own bits";
constexpr int64_t kPortCapacity = 32768;

// The suites of the ordinary check stand for schedules here, on every probe.
bool IsSchedule(const std::string& suite, const std::string& schedule) {
  if (suite == "cold") return schedule == "whole" || schedule == "last";
  if (suite == "replay") return schedule == "steps" || std::isdigit(schedule[0]) != 0;
  if (suite == "boundary") return schedule == "odd cuts";
  if (suite == "snapshot") return schedule == "restore" || schedule == "restart";
  return suite == schedule || (suite == "prefix" && schedule == "prompt");
}

// These run whatever a trial's share of the time. If one cannot, the verdict is no pass.
bool IsEssential(const Case& c) {
  constexpr std::array kSchedules = {"whole",   "steps", "odd cuts", "last",
                                     "restore", "far",   "repeat"};
  return std::ranges::count(kSchedules, c.label.block) > 0;
}

OutsideSettings SettingsFor(const Model& model, const CheckOptions& options) {
  OutsideSettings settings{model, options.knobs, options.blocks, kPortCapacity, options.seed};
  if (options.blocks.empty() || std::ranges::max(options.blocks) > 1 << 16)
    Refuse("--blocks: with --engine, sizes go up to 64k");
  if (!options.contexts.empty()) settings.context = 1024;
  for (const Context& context : options.contexts) {
    if (context.planted)
      Refuse(
          "--contexts: the protocol cannot plant a state, so with --engine every context is fed");
    if (context.tokens > 1 << 20) Refuse("--contexts: with --engine, contexts go up to 1m");
    settings.context = std::max(settings.context, context.tokens);
  }
  return settings;
}

// A store that starts empty and, unless the user has set one, a capacity that the far probe
// outgrows.
void SetKnobs(Launcher& launcher, const OutsideSettings& settings) {
  launcher.environment.emplace("DSV41_EP_PREALLOC_TOKENS",
                               std::to_string(std::min(settings.context, kPortCapacity)));
  launcher.environment["DSV41_PREFIX_CACHE_DIR"] = launcher.scratch.path() / "store";
  MakeFolder(launcher.scratch.path() / "store");
}

// A trial's folder keeps its name from run to run, so that an engine can cache a conversion of it.
Path FolderOf(const CaseGroup& group, const OutsideSettings& settings) {
  const std::string key = fmt::format("{} {} {}", kProbeVersion, group.name,
                                      DumpJson(ShapeAtWidthsOf(settings.model.config())));
  return Path(settings.knobs.cache_dir) / "probes" /
         fmt::format("{}-{:.12}", group.suite, Hex(Hasher().Add(BytesOf(key)).Finish()));
}

// One checkpoint, and the engine that has it open.
struct OpenGroup {
  OpenGroup(Launcher& launcher, Model of_group, std::unique_ptr<Comparison> to_use)
      : launcher(launcher),
        model(std::move(of_group)),
        comparison(std::move(to_use)),
        engine{launcher.log} {}

  const RemoteSubject& Start() {
    auto started = std::make_unique<RemoteSubject>(launcher, *model.checkpoint);
    const RemoteSubject& remote = *started;
    engine.subject = std::move(started);
    return remote;
  }

  CaseResult Run(const Case& c, const GoOn& go_on) {
    const SubjectMaker start = [this](const Model& of, const Knobs& /*knobs*/) {
      return std::make_unique<RemoteSubject>(launcher, *of.checkpoint);
    };
    return RunCase({model, start, launcher.scratch.path(), go_on, &engine}, c, *comparison);
  }

  Launcher& launcher;
  Model model;
  std::unique_ptr<Comparison> comparison;
  ExternalEngine engine;
};

class OutsideCheck {
 public:
  OutsideCheck(const Model& model, Launcher& launcher, const CheckOptions& options, Path out)
      : launcher_(launcher),
        options_(options),
        settings_(SettingsFor(model, options)),
        groups_(OutsideGroups(settings_)),
        out_(std::move(out)),
        allowed_(60 * options.minutes.value_or(kOutsideMinutes)) {
    std::set<std::string> known = {"cold", "replay", "causal", "boundary", "snapshot"};
    for (const CaseGroup& group : groups_) known.insert(group.suite);
    for (const std::string& name : options.suites) {
      if (!known.contains(name))
        Refuse("--suites: '{}' is no suite for --engine; there are {}", Excerpt(name),
               fmt::join(known, ", "));
    }
    SetKnobs(launcher, settings_);
    launcher.waiting = [this] { options_.progress(done_, groups_.size(), doing_); };
  }

  CheckReport Run() {
    report_.engine = Excerpt(launcher_.command);
    report_.engine_command = launcher_.command;
    double weight = 0;
    for (const CaseGroup& group : groups_) weight += group.weight;
    while (done_ < groups_.size()) {
      const CaseGroup group = groups_[done_];
      if (!RunGroup(group, stopwatch_.seconds() +
                               (allowed_ - stopwatch_.seconds()) * group.weight / weight))
        continue;
      weight -= group.weight;
      ++done_;
    }
    int64_t most_reused = kNone;
    for (const CaseResult& c : report_.cases) {
      for (const PromptCounts& prompt : c.prompts)
        most_reused = std::max(most_reused, prompt.reused);
    }
    if (most_reused == 0) report_.notes.emplace_back("Its prefix cache never reused a token.");
    Stamp(report_, settings_.model, launcher_.environment);
    report_.seed = settings_.seed;
    report_.minutes_allowed = allowed_ / 60;
    report_.seconds = stopwatch_.seconds();
    return report_;
  }

 private:
  bool IsWanted(const CaseGroup& group, const Case& c) const {
    const auto asks_for = [&](const std::string& suite) {
      return suite == group.suite || IsSchedule(suite, c.label.block);
    };
    return options_.suites.empty() || std::ranges::any_of(options_.suites, asks_for);
  }

  std::vector<Case> CasesOf(const CaseGroup& group, const std::set<std::string>& can) const {
    std::vector<Case> cases = group.cases(can);
    const bool any = std::ranges::any_of(cases, [&](const Case& c) { return IsWanted(group, c); });
    std::erase_if(cases, [&](const Case& c) {
      return !IsWanted(group, c) && !(any && c.label.block == "repeat");
    });
    for (Case& c : cases) {
      c.label.suite = group.suite;
      c.label.name = group.name + ": " + c.label.name;
      c.probe = group.name;
    }
    return cases;
  }

  void Add(Case c, CaseResult result) {
    if (result.steps_taken > 0) c.steps.resize(result.steps_taken);
    result.essential = result.essential || (!result.optional && IsEssential(c));
    if (result.status == Status::kFail) {
      const std::string model = PortableName(settings_.model);
      result.repro =
          (out_ / fmt::format("repro-{}-{}.json", c.label.suite, ++failures_[c.label.suite]))
              .lexically_normal();
      WriteFile(result.repro, ReproText({model, settings_.model.revision, "", c, result.detail,
                                         settings_.context}));
    }
    report_.cases.push_back(std::move(result));
  }

  void AddLacking(const Case& c, const std::string& reason) {
    CaseResult result = Skipped(c, reason);
    result.optional = true;
    Add(c, result);
  }

  // False, with each case accounted for, if the engine cannot be started on this trial.
  bool Start(const CaseGroup& group, const std::vector<Case>& cases,
             std::optional<OpenGroup>& open) {
    std::string reason = breakdowns_ >= kMostBreakdowns ? "the engine has broken down too often"
                         : stopwatch_.seconds() > LastMoment() ? std::string(kOutOfTime)
                                                               : "";
    size_t failed = 0;
    try {
      if (reason.empty()) {
        doing_ = group.name + ": starting the engine";
        const Model model = group.model(FolderOf(group, settings_));
        const RemoteSubject& engine =
            open.emplace(launcher_, model, group.comparison(model)).Start();
        max_context_ = engine.max_context();
        report_.engine = engine.name();
        report_.isa = engine.build().isa;
        report_.threads = engine.build().threads;
        can_ = engine.can();
        report_.can.assign(can_->begin(), can_->end());
        return true;
      }
    } catch (const EngineRefused& refusal) {
      reason = fmt::format("the engine does not open the checkpoint: {}", refusal.what());
    } catch (const EngineBroke& broke) {
      CaseResult result = Failed(cases[failed++], fmt::format("at open: {}", broke.what()));
      result.log_end = launcher_.log.End();
      Add(cases.front(), result);
      // If it has never started, it will not now.
      breakdowns_ += can_ && broke.how != EngineBroke::How::kHung ? 1 : kMostBreakdowns;
      reason = "the engine has broken down too often";
    }
    for (const Case& c : std::span(cases).subspan(failed))
      c.lacking.empty() ? Add(c, Skipped(c, reason)) : AddLacking(c, c.lacking);
    return false;
  }

  double LastMoment() const { return options_.minutes ? allowed_ : kOvertime * allowed_; }

  // Makes the far probes anew if the engine's context is too short for them.
  bool ShortenTo(int64_t max_context) {
    const int64_t most = (max_context - kFarOverrun) / 2 * 2;
    if (max_context >= 1 << 20 || settings_.context <= most || most < 1024) return false;
    report_.notes.push_back(
        fmt::format("The engine's context is {} tokens, so the far probes cross {} in place of {}.",
                    WithCommas(max_context), WithCommas(most), WithCommas(settings_.context)));
    settings_.context = most;
    groups_ = OutsideGroups(settings_);
    return true;
  }

  // False if the trials have changed, and this one is to begin again.
  bool RunGroup(const CaseGroup& group, double until) {
    const std::set<std::string> everything = {"blocks", "all_logits", "snapshots", "prompt"};
    std::vector<Case> cases = CasesOf(group, can_.value_or(everything));
    const auto is_possible = [](const Case& c) { return c.lacking.empty(); };
    std::optional<OpenGroup> open;

    if (std::ranges::any_of(cases, is_possible)) {
      if (!Start(group, cases, open)) return true;

      if (ShortenTo(max_context_)) return false;
      cases = CasesOf(group, *can_);
    }
    bool repeats = true;
    for (Case& c : cases) {
      if (!is_possible(c) || !repeats) {
        AddLacking(c, is_possible(c) ? kUnrepeatable : c.lacking);
      } else if (breakdowns_ >= kMostBreakdowns) {
        Add(c, Skipped(c, "the engine has broken down too often"));
      } else if (c.End() > max_context_) {
        Add(c,
            Skipped(c, fmt::format("the engine's context ends at {}", WithCommas(max_context_))));
      } else if (!IsEssential(c) && stopwatch_.seconds() > until) {
        Add(c, Skipped(c, kOutOfTime));
      } else {
        const CaseResult result = RunCase(*open, c);
        repeats = result.against != Against::kItself || result.failure != FailureKind::kMismatch ||
                  !DiffersByChance(*open, c, cases.front());
        repeats ? Add(c, result) : AddLacking(c, kUnrepeatable);
      }
    }
    return true;
  }

  // `failed` has just differed from the engine's own bits. Without the promise, chance is no fault.
  bool DiffersByChance(OpenGroup& open, Case failed, Case repeat) {
    if (can_->contains("invariant")) return false;
    if (failed.label.block == repeat.label.block || RunCase(open, failed).status == Status::kPass)
      return true;
    return RunCase(open, repeat).failure == FailureKind::kMismatch;
  }

  CaseResult RunCase(OpenGroup& open, Case& c) {
    const Stopwatch stopwatch;
    CaseResult result = open.Run(c, [&](const std::string& doing) {
      doing_ = c.probe + ": " + doing;
      return stopwatch_.seconds() < LastMoment();
    });
    result.seconds = stopwatch.seconds();
    if (result.failure >= FailureKind::kCrash)
      breakdowns_ += result.failure == FailureKind::kHang ? kMostBreakdowns : 1;
    return result;
  }

  Launcher& launcher_;
  const CheckOptions& options_;
  OutsideSettings settings_;
  std::vector<CaseGroup> groups_;
  Path out_;
  double allowed_;
  Stopwatch stopwatch_;
  CheckReport report_;
  std::optional<std::set<std::string>> can_;
  std::map<std::string, int64_t> failures_;
  int64_t max_context_ = 0;
  int breakdowns_ = 0;

  size_t done_ = 0;
  std::string doing_;
};

}  // namespace

CheckReport CheckOutside(const Model& model, Launcher& launcher, const CheckOptions& options,
                         const Path& out) {
  CheckReport report = OutsideCheck(model, launcher, options, out).Run();
  launcher.waiting = [] {};
  return report;
}

CaseResult ReplayOutside(const Model& model, Launcher& launcher, const Repro& repro) {
  Case c = repro.c;
  if (c.stream.planted()) return Skipped(c, "the protocol cannot plant a state");
  if (c.stream.start > 0) Refuse("a case for an outside engine must start at 0");
  for (const Knob& knob : KnobTable()) {
    if (IsReplayed(knob) && knob.Get(c.knobs) != knob.Get(Knobs()))
      launcher.environment[std::string(knob.name)] = knob.Get(c.knobs);
  }
  const OutsideSettings settings{
      model, c.knobs, {std::clamp<int64_t>(c.End(), 1, 1 << 16)}, repro.context, c.stream.seed};
  SetKnobs(launcher, settings);
  const GoOn always = [](const std::string& /*doing*/) { return true; };
  if (c.probe.empty()) {
    auto reference = std::make_unique<ReferenceComparison>(model, c.stream,
                                                           PlantedStart(model.config(), c.stream));
    reference->Compute(c.Length(), [] { return HeldSignals::ThrowIfOneWaits(), true; });
    return OpenGroup(launcher, model, std::move(reference)).Run(c, always);
  }
  const std::vector<CaseGroup> groups = OutsideGroups(settings);
  const auto group = std::ranges::find(groups, c.probe, &CaseGroup::name);
  if (group == groups.end()) Refuse("there is no probe '{}'", Excerpt(c.probe));
  const Model probe = group->model(FolderOf(*group, settings));
  return OpenGroup(launcher, probe, group->comparison(probe)).Run(c, always);
}

}  // namespace lockstep
