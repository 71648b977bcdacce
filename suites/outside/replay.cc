#include "suites/outside/replay.h"

#include "harness/cases/exact_comparison.h"
#include "suites/outside/open_group.h"

namespace lockstep {
namespace {

CaseResult StartAndRun(OpenGroup& open, const Case& c) {
  const std::optional<CaseResult> trouble = open.Start(c);
  return trouble ? *trouble : open.Run(c, [](const std::string& /*doing*/) { return true; });
}

}  // namespace

CaseResult ReplayOutside(const Model& model, Launcher& launcher, const Repro& repro) {
  Case c = repro.c;
  if (c.stream.planted()) return Undecided(c, "the protocol cannot plant a state");
  if (c.stream.start > 0) Refuse("a case for an external engine must start at 0");
  for (const Knob& knob : KnobTable()) {
    if (IsReplayed(knob) && knob.Get(c.knobs) != knob.Get(Knobs()))
      launcher.environment[std::string(knob.name)] = knob.Get(c.knobs);
  }
  const OutsideSettings settings{
      model, c.knobs, {std::clamp<int64_t>(c.End(), 1, 1 << 16)}, repro.context, c.stream.seed};
  SetEngineKnobs(launcher, settings);

  if (c.probe.empty()) {
    auto reference = std::make_unique<ReferenceComparison>(model, c.stream,
                                                           PlantedStart(model.config(), c.stream));
    reference->Compute(c.Length(), [] {
      HeldSignals::ThrowIfOneWaits();
      return true;
    });
    OpenGroup open(launcher, model, std::move(reference));
    return StartAndRun(open, c);
  }
  const std::vector<CaseGroup> groups = OutsideGroups(settings);
  const auto group = std::ranges::find(groups, c.probe, &CaseGroup::name);
  if (group == groups.end()) Refuse("there is no probe '{}'", Excerpt(c.probe));
  OpenGroup open(launcher, *group, settings);
  return StartAndRun(open, c);
}

}  // namespace lockstep
