#include "suites/outside/case_groups.h"

#include <algorithm>

#include "harness/cases/workload.h"
#include "model/random.h"
#include "suites/outside/slot_cases.h"
#include "suites/probes/probe_comparison.h"
#include "suites/probes/version_1/probe.h"

namespace lockstep {
namespace {

constexpr int64_t kExactLength = 300;
// The reference in float numerics has to go along the text, so large models get a short one.
constexpr double kNoiseWork = 2e10;
constexpr int64_t kShortestNoiseText = 12;
constexpr int64_t kLongestNoiseText = 400;

using SharedCheckpoint = std::shared_ptr<const TestCheckpoint>;

SharedCheckpoint CheckpointOfDesign(std::string name, const Design& design, bool bfloat16) {
  return std::make_shared<TestCheckpoint>(TestCheckpoint{.name = std::move(name),
                                                         .shape = design.shape(),
                                                         .design = [design] { return design; },
                                                         .bfloat16 = bfloat16});
}

auto CasesBy(const OutsideSettings& settings,
             std::function<std::vector<Case>(const CaseOptions&)> make) {
  return [options = CaseOptions{settings.blocks, settings.blocks_named, settings.seed, {}},
          make = std::move(make)](const std::set<std::string>& can, const SlotLimits& limits) {
    CaseOptions for_engine = options;
    for_engine.can = can;
    for_engine.limits = limits;
    return make(for_engine);
  };
}

void AddProbes(const OutsideSettings& settings, ProbeOptions options, ProbeCheckpointKind kind,
               std::vector<CaseGroup>& groups) {
  ProbeCheckpoint built = BuildProbeCheckpoint(kind, options);
  const bool is_main = kind == ProbeCheckpointKind::kFar && options.full_far;
  const auto checkpoint = std::make_shared<TestCheckpoint>(TestCheckpoint{
      .name = std::string(kProbeCheckpointNames[is_main ? 0 : static_cast<size_t>(kind)]),
      .shape = built.shape,
      .design = built.design,
      .bfloat16 = settings.bfloat16});
  options.narrowed = true;
  if (IsWide(options.widths))
    checkpoint->narrowed = [=] { return BuildProbeCheckpoint(kind, options).design(); };
  for (Probe& probe : built.probes) {
    const ProbeText text{probe.name, probe.length, probe.focus, probe.steps, probe.schedules};
    groups.push_back(
        {probe.suite, probe.name, checkpoint,
         CasesBy(settings, [text](const CaseOptions& o) { return ProbeCases(o, text); }),
         std::move(probe)});
  }
}

// Were the experts to depend on the tokens, later tokens would change the sizes of earlier tokens'
// products, and a correct library may then round them otherwise.
CaseGroup ExactGroup(const OutsideSettings& settings, SharedCheckpoint checkpoint) {
  return {
      .suite = "exact",
      .name = "the same schedule twice",
      .checkpoint = std::move(checkpoint),
      .cases = CasesBy(settings, [](const CaseOptions& o) { return ExactCases(o, kExactLength); }),
      .other_comparison = [](const Model& model) { return RepeatComparison(model, kExactLength); }};
}

CaseGroup NoiseGroup(const OutsideSettings& settings, SharedCheckpoint checkpoint) {
  int64_t length = IsWide(settings.model.config) ? kShortestNoiseText : kLongestNoiseText;
  if (const std::optional<Model>& given = checkpoint->given) {
    const double affordable = kNoiseWork / Workload(*given->checkpoint).OfReference(0, 1);
    length = std::min(
        std::clamp<int64_t>(std::llround(affordable), kShortestNoiseText, kLongestNoiseText),
        given->config().max_context);
  }
  return {
      .suite = "noise",
      .name = "the whole model",
      .checkpoint = std::move(checkpoint),
      .cases = CasesBy(settings, [length](const CaseOptions& o) { return NoiseCases(o, length); }),
      .other_comparison = [knobs = settings.knobs, length](const Model& model) {
        return NoiseComparison(model, knobs, length);
      }};
}

SharedCheckpoint GivenCheckpoint(const Model& model) {
  return std::make_shared<TestCheckpoint>(TestCheckpoint{.name = "given", .given = model});
}

}  // namespace

std::unique_ptr<Comparison> CaseGroup::MakeComparison(const Model& model, const Knobs& knobs,
                                                      int64_t length,
                                                      std::string failed_before) const {
  return probe ? ProbeComparison(*probe, model, knobs, length, std::move(failed_before))
               : other_comparison(model);
}

std::vector<CaseGroup> OutsideGroups(const OutsideSettings& settings) {
  const ProbeOptions options{settings.model.config, settings.engram, settings.context,
                             std::ranges::max(settings.blocks), settings.full_far};
  std::vector<CaseGroup> groups;
  for (size_t kind = 0; kind < kProbeCheckpointNames.size(); ++kind)
    AddProbes(settings, options, static_cast<ProbeCheckpointKind>(kind), groups);
  groups.push_back(ExactGroup(
      settings, CheckpointOfDesign("exact", RandomCheckpoint(options, true), settings.bfloat16)));
  const SharedCheckpoint exact = groups.back().checkpoint;
  const auto with_itself = [](const Model& model) {
    return RepeatComparison(model, kInvariantSlotText);
  };
  groups.push_back({"batch", "the same bits in any batch", exact,
                    CasesBy(settings, InvariantBatchCases), std::nullopt, with_itself});
  groups.push_back({"rollback", "the same bits after a rollback", exact,
                    CasesBy(settings, InvariantRollbackCases), std::nullopt, with_itself});
  const bool as_given = settings.model.model.checkpoint && settings.engram && !settings.bfloat16;
  groups.push_back(NoiseGroup(
      settings,
      as_given ? GivenCheckpoint(settings.model.model)
               : CheckpointOfDesign("noise", RandomCheckpoint(options, false), settings.bfloat16)));
  return groups;
}

std::optional<CaseGroup> Version1Group(const OutsideSettings& settings, const std::string& name,
                                       int64_t length) {
  const Model& model = settings.model.model;
  const Config& config = settings.model.config;
  if (const auto probe = version_1::ProbeNamed(name, config, settings.context, length)) {
    const std::string folder = fmt::format("v1-{:x}", Random(0, name).Bits());
    return CaseGroup{probe->suite, name, CheckpointOfDesign(folder, probe->design, false), nullptr,
                     version_1::Converted(*probe)};
  }
  Design random(version_1::ShapeAtWidthsOf(config));
  random.Randomise("");
  CaseGroup group = ExactGroup(settings, CheckpointOfDesign("v1-exact", random, false));
  if (group.name != name)
    group = NoiseGroup(
        settings,
        GivenCheckpoint(model.checkpoint ? model
                                         : OpenModel(model.name, model.revision, settings.knobs)));
  return group.name == name ? std::optional(group) : std::nullopt;
}

}  // namespace lockstep
