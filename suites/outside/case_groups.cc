#include "suites/outside/case_groups.h"

#include <algorithm>

#include "harness/cases/workload.h"
#include "model/synth.h"
#include "suites/outside/cases.h"

namespace lockstep {
namespace {

constexpr int64_t kExactLength = 300;
// The reference in float numerics has to go along the text, so large models get a short one.
constexpr double kNoiseWork = 2e10;

Model Opened(const OutsideSettings& settings, const std::string& name, const Path& folder) {
  return {name, std::make_shared<const Checkpoint>(folder), settings.model.revision};
}

CaseGroup GroupOf(const OutsideSettings& settings, const Probe& probe,
                  const std::function<std::vector<Case>(const CaseOptions&, const Probe&)>& cases) {
  return {probe.suite, probe.name,
          [&settings, probe](const Path& folder) {
            MakeOnce(folder, [&](const Path& draft) { probe.design.Write(draft); });
            return Opened(settings, probe.name, folder);
          },
          [&settings, probe](const Model& model) {
            return ProbeComparison(probe, model, settings.knobs);
          },
          [&settings, probe, cases](const std::set<std::string>& can) {
            return cases({settings.blocks, settings.blocks_named, settings.seed, can}, probe);
          }};
}

}  // namespace

std::vector<CaseGroup> OutsideGroups(const OutsideSettings& settings) {
  const Config& model = settings.model.config();
  std::vector<CaseGroup> groups;
  const auto add = [&](const Probe& probe, bool restarts = false) {
    groups.push_back(
        GroupOf(settings, probe, [restarts](const CaseOptions& options, const Probe& p) {
          return ProbeCases(options, p, restarts);
        }));
  };
  add(WindowProbe(model, std::max<int64_t>(900, std::ranges::max(settings.blocks) + 2)), true);
  add(RowsProbe(model, 2), true);
  // The same prompts again, so that a cache that goes by the model's shape would hit.
  groups.push_back(GroupOf(
      settings, RowsProbe(model, 2, true),
      [](const CaseOptions& options, const Probe& p) { return PromptCases(options, p.length); }));
  add(RowsProbe(model, 1));
  add(EngramProbe(model), true);
  add(RoutingProbe(model));
  add(MixingProbe(model));
  add(RotationProbe(model, false));
  add(RotationProbe(model, true));
  add(AttentionProbe(model, false));
  add(PoolingProbe(model));
  add(AttentionProbe(model, true));
  add(PicksProbe(model), true);
  add(IndexRotationProbe(model));
  add(CandidatesProbe(model));
  add(LateLayersProbe(model));
  groups.push_back(GroupOf(
      settings, FarProbe(model, settings.context),
      [](const CaseOptions& options, const Probe& p) { return FarCases(options, p, true); }));
  groups.push_back(GroupOf(
      settings, RotationProbe(model, false, settings.context),
      [](const CaseOptions& options, const Probe& p) { return FarCases(options, p, false); }));

  // Every token takes every expert. Otherwise later tokens would change the sizes of earlier
  // tokens' products, and an honest library may then round them otherwise.
  groups.push_back(
      {"exact", "the same schedule twice",
       [&settings](const Path& folder) {
         MakeOnce(folder, [&](const Path& draft) {
           WriteSynthetic(ShapeAtWidthsOf(settings.model.config()), kDefaultSeed, draft);
         });
         return Opened(settings, "toy", folder);
       },
       [](const Model& own) { return RepeatComparison(own, kExactLength); },
       [&settings](const std::set<std::string>& can) {
         return ExactCases({settings.blocks, settings.blocks_named, settings.seed, can},
                           kExactLength);
       }});

  const double affordable = kNoiseWork / Workload(*settings.model.checkpoint).OfReference(0, 1);
  const int64_t length =
      std::min(std::clamp<int64_t>(std::llround(affordable), 12, 400), model.max_context);
  groups.push_back(
      {"noise", "the whole model", [&settings](const Path& /*folder*/) { return settings.model; },
       [&settings, length](const Model& whole) {
         return NoiseComparison(whole, settings.knobs, length);
       },
       [&settings, length](const std::set<std::string>& can) {
         return NoiseCases({settings.blocks, settings.blocks_named, settings.seed, can}, length);
       }});
  return groups;
}

}  // namespace lockstep
