#include "suites/outside/replay.h"

#include "harness/cases/exact_comparison.h"
#include "suites/outside/cases.h"
#include "suites/outside/session.h"

namespace lockstep {
namespace {

CaseGroup AgainstReference(const Model& model, const Case& c) {
  return {.checkpoint =
              std::make_shared<TestCheckpoint>(TestCheckpoint{.name = "given", .given = model}),
          .other_comparison = [c](const Model& given) {
            auto reference = std::make_unique<ReferenceComparison>(
                given, c.stream, PlantedStart(given.config(), c.stream));
            reference->Compute(c, [] {
              HeldSignals::ThrowIfOneWaits();
              return true;
            });
            return reference;
          }};
}

CaseGroup GroupNamed(const std::string& name, const OutsideSettings& settings) {
  for (const CaseGroup& group : OutsideGroups(settings)) {
    if (group.name == name) return group;
  }
  Refuse("there is no probe '{}'", Excerpt(name));
}

CaseGroup GroupNamedBy(const Repro& repro, const OutsideSettings& settings) {
  const Case& c = repro.c;
  if (c.probe.empty()) return AgainstReference(settings.model.model, c);
  if (repro.probe_version == kProbeVersion) return GroupNamed(c.probe, settings);
  if (repro.probe_version != 1) {
    Refuse("the repro file is for version {} of the probes, and this lockstep has 1 and {}",
           repro.probe_version, kProbeVersion);
  }
  if (const auto group = Version1Group(settings, c.probe, settings.blocks.front())) return *group;
  Refuse("there is no probe '{}'", Excerpt(c.probe));
}

CaseResult Replay(EngineSession& session, const CaseGroup& group, const OutsideSettings& settings,
                  const Case& c) {
  if (const auto trouble = session.Open(*group.checkpoint, settings, c.Limits(), c))
    return *trouble;
  if (const std::string word = MissingCapability(c, session.engine().can()); !word.empty())
    return Undecided(c, fmt::format("the steps need '{}', which the engine does not offer", word));
  if (const SlotLimits granted = session.engine().granted(); granted.Max(c.Limits()) != granted)
    return Undecided(c, fmt::format("the engine grants only {} slots and a max_reject of {}",
                                    granted.slots, granted.max_reject));
  return session.Run(c, *group.MakeComparison(session.model(), settings.knobs, c.End()),
                     [](const std::string& /*doing*/) { return true; });
}

}  // namespace

CaseResult ReplayOutside(const ProbeModel& model, Launcher& launcher, const Repro& repro) {
  const Case& c = repro.c;
  if (c.stream.planted()) return Undecided(c, "the protocol cannot plant a state");
  if (c.stream.start > 0) Refuse("a case for an external engine must start at 0");
  for (const Knob& knob : KnobTable()) {
    if (IsReplayed(knob) && knob.Get(c.knobs) != knob.Get(Knobs()))
      launcher.environment[std::string(knob.name)] = knob.Get(c.knobs);
  }
  const OutsideSettings settings{.model = model,
                                 .knobs = c.knobs,
                                 .blocks = {std::clamp<int64_t>(c.End(), 1, 1 << 16)},
                                 .context = repro.context,
                                 .seed = c.stream.seed,
                                 .engram = !repro.without_engram,
                                 .bfloat16 = repro.bfloat16,
                                 .full_far = repro.full_far};
  SetEngineKnobs(launcher, settings);
  const CaseGroup group = GroupNamedBy(repro, settings);
  EngineSession session(launcher);
  if (group.probe && !group.probe->follows.empty()) {
    const CaseGroup earlier = GroupNamed(group.probe->follows, settings);
    if (const auto trouble = session.Open(*earlier.checkpoint, settings, {}, c)) return *trouble;
    for (const Case& before : earlier.cases(session.engine().can(), {})) {
      if (!before.left_out.empty()) continue;
      if (CaseResult result = Replay(session, earlier, settings, before);
          result.status != Status::kPass)
        return result;
    }
  }
  return Replay(session, group, settings, c);
}

}  // namespace lockstep
