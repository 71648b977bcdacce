#include "suites/outside/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "harness/subject/provenance.h"
#include "model/presets.h"
#include "suites/outside/session.h"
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
Path FolderOf(const CaseGroup& trial, const OutsideSettings& settings) {
  const std::string key = fmt::format("{} {} {}", kProbeVersion, trial.name,
                                      DumpJson(ShapeAtWidthsOf(settings.model.config())));
  return Path(settings.knobs.cache_dir) / "probes" /
         fmt::format("{}-{:.12}", trial.suite, Hex(Hasher().Add(BytesOf(key)).Finish()));
}

class OutsideCheck {
 public:
  OutsideCheck(const Model& model, Launcher& launcher, const CheckOptions& options, Path out)
      : launcher_(launcher),
        options_(options),
        settings_(SettingsFor(model, options)),
        trials_(OutsideGroups(settings_)),
        out_(std::move(out)),
        allowed_(60 * options.minutes.value_or(kOutsideMinutes)) {
    std::set<std::string> known = {"cold", "replay", "causal", "boundary", "snapshot"};
    for (const CaseGroup& trial : trials_) known.insert(trial.suite);
    for (const std::string& name : options.suites) {
      if (!known.contains(name))
        Refuse("--suites: '{}' is no suite for --engine; there are {}", Excerpt(name),
               fmt::join(known, ", "));
    }
    SetKnobs(launcher, settings_);
    launcher.waiting = [this] { options_.progress(done_, trials_.size(), doing_); };
  }

  CheckReport Run() {
    report_.engine = Excerpt(launcher_.command);
    report_.engine_command = launcher_.command;
    double weight = 0;
    for (const CaseGroup& trial : trials_) weight += trial.weight;
    while (done_ < trials_.size()) {
      const CaseGroup trial = trials_[done_];
      if (!RunTrial(trial, stopwatch_.seconds() +
                               (allowed_ - stopwatch_.seconds()) * trial.weight / weight))
        continue;
      weight -= trial.weight;
      ++done_;
    }
    int64_t most_reused = kNone;
    for (const CaseResult& c : report_.cases) {
      for (const PromptCounts& prompt : c.turns) most_reused = std::max(most_reused, prompt.reused);
    }
    if (most_reused == 0) report_.notes.emplace_back("Its prefix cache never reused a token.");
    Stamp(report_, settings_.model, launcher_.environment);
    report_.seed = settings_.seed;
    report_.minutes_allowed = allowed_ / 60;
    report_.seconds = stopwatch_.seconds();
    return report_;
  }

 private:
  bool IsWanted(const CaseGroup& trial, const Case& c) const {
    const auto asks_for = [&](const std::string& suite) {
      return suite == trial.suite || IsSchedule(suite, c.label.block);
    };
    return options_.suites.empty() || std::ranges::any_of(options_.suites, asks_for);
  }

  std::vector<Case> CasesOf(const CaseGroup& trial, const std::set<std::string>& can) const {
    std::vector<Case> cases = trial.cases(can);
    const bool any = std::ranges::any_of(cases, [&](const Case& c) { return IsWanted(trial, c); });
    std::erase_if(cases, [&](const Case& c) {
      return !IsWanted(trial, c) && !(any && c.label.block == "repeat");
    });
    for (Case& c : cases) {
      c.label.suite = trial.suite;
      c.label.name = trial.name + ": " + c.label.name;
      c.probe = trial.name;
    }
    return cases;
  }

  void Add(const Case& c, CaseResult result) {
    result.probe = c.probe;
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
  bool Start(const CaseGroup& trial, const std::vector<Case>& cases,
             std::optional<Session>& session) {
    std::string reason = breakdowns_ >= kMostBreakdowns ? "the engine has broken down too often"
                         : stopwatch_.seconds() > LastMoment() ? std::string(kOutOfTime)
                                                               : "";
    size_t failed = 0;
    try {
      if (reason.empty()) {
        doing_ = trial.name + ": starting the engine";
        const RemoteSubject& engine =
            session.emplace(launcher_, trial, FolderOf(trial, settings_)).engine();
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
    trials_ = OutsideGroups(settings_);
    return true;
  }

  // False if the trials have changed, and this one is to begin again.
  bool RunTrial(const CaseGroup& trial, double until) {
    const std::set<std::string> everything = {"blocks", "all_logits", "snapshots", "prompt"};
    std::vector<Case> cases = CasesOf(trial, can_.value_or(everything));
    const auto is_possible = [](const Case& c) { return c.lacking.empty(); };
    std::optional<Session> session;
    int64_t max_context = 0;
    if (std::ranges::any_of(cases, is_possible)) {
      if (!Start(trial, cases, session)) return true;
      max_context = session->engine().max_context();
      if (ShortenTo(max_context)) return false;
      cases = CasesOf(trial, *can_);
    }
    bool repeats = true;
    for (Case& c : cases) {
      if (!is_possible(c) || !repeats) {
        AddLacking(c, is_possible(c) ? kUnrepeatable : c.lacking);
      } else if (breakdowns_ >= kMostBreakdowns) {
        Add(c, Skipped(c, "the engine has broken down too often"));
      } else if (c.End() > max_context) {
        Add(c, Skipped(c, fmt::format("the engine's context ends at {}", WithCommas(max_context))));
      } else if (!IsEssential(c) && stopwatch_.seconds() > until) {
        Add(c, Skipped(c, kOutOfTime));
      } else {
        const CaseResult result = RunCase(*session, c);
        repeats = result.against != Against::kItself || !session->mismatched() ||
                  !DiffersByChance(*session, c, cases.front());
        repeats ? Add(c, result) : AddLacking(c, kUnrepeatable);
      }
    }
    return true;
  }

  // `failed` has just differed from the engine's own bits. Without the promise, chance is no fault.
  bool DiffersByChance(Session& session, Case failed, Case repeat) {
    if (can_->contains("invariant")) return false;
    if (failed.label.block == repeat.label.block ||
        RunCase(session, failed).status == Status::kPass)
      return true;
    RunCase(session, repeat);
    return session.mismatched();
  }

  CaseResult RunCase(Session& session, Case& c) {
    const Stopwatch stopwatch;
    CaseResult result = session.Run(c, [&](const std::string& doing) {
      doing_ = c.probe + ": " + doing;
      return stopwatch_.seconds() < LastMoment();
    });
    result.seconds = stopwatch.seconds();
    if (session.breakdown())
      breakdowns_ += session.breakdown() == EngineBroke::How::kHung ? kMostBreakdowns : 1;
    return result;
  }

  Launcher& launcher_;
  const CheckOptions& options_;
  OutsideSettings settings_;
  std::vector<CaseGroup> trials_;
  Path out_;
  double allowed_;
  Stopwatch stopwatch_;
  CheckReport report_;
  std::optional<std::set<std::string>> can_;
  std::map<std::string, int64_t> failures_;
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
  const std::vector<CaseGroup> trials =
      c.probe.empty() ? std::vector{ReferenceTrial(settings, c.End() + c.TokensFed())}
                      : OutsideGroups(settings);
  const auto trial = std::ranges::find(trials, c.probe, &CaseGroup::name);
  if (trial == trials.end()) Refuse("there is no probe '{}'", Excerpt(c.probe));
  SetKnobs(launcher, settings);
  CaseResult result = Session(launcher, *trial, FolderOf(*trial, settings))
                          .Run(c, [](const std::string& /*doing*/) { return true; });
  result.probe = c.probe;
  return result;
}

}  // namespace lockstep
