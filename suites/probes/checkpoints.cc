#include "suites/probes/checkpoints.h"

#include <algorithm>

#include "model/presets.h"
#include "suites/probes/counts.h"
#include "suites/probes/draft_probe.h"
#include "suites/probes/engram.h"
#include "suites/probes/experts.h"
#include "suites/probes/picks.h"
#include "suites/probes/server_probes.h"
#include "suites/probes/slot_probes.h"
#include "suites/probes/state_probes.h"
#include "suites/probes/stream_probes.h"

namespace lockstep {
namespace {

constexpr int64_t kReleasedCandidateBlocks = 2048;
constexpr int64_t kReleasedMarkovRank = 256;

// The preset skeleton with `changes`, and then with the widths of the options where they are
// larger. A head has at least `still` channels that are not rotated.
Json ShapeOf(const ProbeOptions& options, const Json& changes, int64_t still = 16) {
  const Config& model = options.widths;
  Json shape = PresetShape("skeleton");
  shape.update(changes);
  const auto widen = [&](const char* key, int64_t width) {
    shape[key] = std::max(shape[key].get<int64_t>(), width);
  };
  const int64_t rope = RoundUp(std::max<int64_t>(model.rope_dim, 1), 16);
  widen("qk_rope_head_dim", rope);
  widen("head_dim", std::max(model.head_dim, RoundUp(rope + still, kGroup)));
  widen("q_lora_rank", model.q_rank);
  // The checkpoint with the released counts keeps them.
  const bool released_counts = changes.contains("num_attention_heads");
  if (!released_counts) widen("index_n_heads", model.index_heads);
  widen("index_head_dim", std::max(model.index_dim, RoundUp(rope + 16, kGroup)));
  widen("engram_head_dim", model.engram_dim);
  if (!options.engram) shape["engram_layer_ids"] = Json::array();
  if (options.narrowed) return shape;
  widen("hidden_size", model.hidden);
  widen("o_lora_rank", RoundUp(model.o_rank, kGroup));
  widen("moe_intermediate_size", model.expert_dim);
  if (!released_counts && model.heads >= 4 && model.o_groups >= 2 &&
      model.heads % model.o_groups == 0)
    shape.update({{"num_attention_heads", model.heads}, {"o_groups", model.o_groups}});
  return shape;
}

ProbeBuilder BuilderOf(const ProbeOptions& options, int64_t channels, Json changes,
                       int64_t still = kRowChannels) {
  changes["hidden_size"] = channels;
  changes.emplace("n_routed_experts", kProbeExperts);
  changes.emplace("o_lora_rank", options.widths.rope_dim > 16 ? 96 : 64);
  changes.emplace("index_topk", kReleasedPicks);
  changes.emplace("candidate_topk_blocks", kReleasedCandidateBlocks);
  Json shape = ShapeOf(options, changes, still);
  // Experts of the released width would be 270 GB of zeros.
  if (shape["n_routed_experts"] > kProbeExperts)
    shape["moe_intermediate_size"] = std::min(shape["moe_intermediate_size"].get<int>(), 128);
  ProbeBuilder builder(shape, channels);
  if (IsWide(options.widths)) builder.design().SaveDiskSpace();
  return builder;
}

ProbeCheckpoint CheckpointOf(ProbeBuilder builder, std::vector<Probe> probes) {
  const auto shared = std::make_shared<ProbeBuilder>(std::move(builder));
  return {shared->design().shape(), [shared] { return shared->Finished(); }, std::move(probes)};
}

int64_t FewPicks(const ProbeOptions& options) {
  return std::clamp<int64_t>(options.widths.index_topk, 16, kReleasedPicks);
}

void Append(std::vector<Probe>& probes, std::vector<Probe> more) {
  std::ranges::move(more, std::back_inserter(probes));
}

TokenValues Nothing(int64_t /*mark*/) { return {}; }

// The twin differs in one tensor, and has the probes that must come after those of the indexer.
ProbeCheckpoint MainCheckpoint(const ProbeOptions& options, ProbeCheckpointKind kind) {
  ProbeBuilder builder =
      BuilderOf(options, options.widths.rope_dim > 16 ? 640 : 512, {{"vocab_size", 2048}});
  const ExpertWiring experts(builder);
  const EngramWiring engram(builder);
  Random random(0, "main");
  // A few have negative gate values, so that a wrong activation does not look like a wrong scale.
  const auto usual = [&] {
    const Bounds gate = random.Below(8) == 0 ? Bounds{-3, -1} : Bounds{1, 4};
    return experts.Values(random, ExpertWiring::ClearChoice(random), gate);
  };
  std::vector<TokenValues> by_mark(MarkTokens::kWindowMarks);
  std::ranges::generate(by_mark, usual);
  MarkWiring marks(
      builder, [&](int64_t mark) { return by_mark[mark]; }, kind == ProbeCheckpointKind::kTwin);
  StateProbes state(marks, engram.columns(),
                    experts.Routed("the routed experts' outputs are", 0.3));
  ValueProbes values(builder, usual);
  const std::array sinks = {values.Sink(false), values.Sink(true)};

  std::vector<Probe> probes = HeadProbes(builder, engram.Shut());
  Probe underflow = probes.back();
  underflow.needs = kEngram;
  probes.pop_back();
  probes.push_back(WritingProbe(values.plain(), values.own_row(),
                                experts.Shared("", 0.14, kGainTolerance), engram.columns()));
  probes.back() = values.OnPlainTokens(probes.back());
  std::vector<Probe> of_experts = ExpertProbes(builder, experts, values.plain());
  std::vector<Probe> of_router = RouterProbes(builder, experts);
  Append(probes, std::move(of_experts));
  Append(probes, std::move(of_router));
  Append(probes, {values.Values(), state.Window(options.longest_block), sinks[0],
                  marks.LargeScores(state.window()), state.CompressedRows(), sinks[1],
                  values.Scores(false), values.CompressedValues(), values.Scores(true),
                  values.Pooling(), values.SmallValues(), marks.Frequencies(), state.Rotations()});
  if (options.engram) Append(probes, {state.Engram(), engram.Gates()});
  Append(probes,
         {underflow, SmallStreamProbe(builder, experts, engram.Shut()), state.Prompts(false)});
  if (kind == ProbeCheckpointKind::kTwin)
    probes = {state.Prompts(true), state.Restart(), state.LongBlock(options.context)};
  if (kind == ProbeCheckpointKind::kFar)
    probes = {state.Rings(options.context), state.Far(options.context)};
  return CheckpointOf(std::move(builder), std::move(probes));
}

// So few rows are picked that a short text makes the indexer choose.
ProbeCheckpoint SelectionCheckpoint(const ProbeOptions& options) {
  const int64_t picks = FewPicks(options);
  ProbeBuilder builder = BuilderOf(options, 128,
                                   {{"vocab_size", 1024},
                                    {"o_lora_rank", 32},
                                    {"index_n_heads", 4},
                                    {"index_topk", picks},
                                    {"candidate_topk_blocks", DivideUp(picks, 8) + 4}});
  MarkWiring marks(builder, Nothing);
  std::vector<Probe> probes = PickProbes(builder);
  probes.push_back(IndexRotationProbe(marks, picks));
  return CheckpointOf(std::move(builder), std::move(probes));
}

// It has as many late layers as the released model.
ProbeCheckpoint DeepCheckpoint(const ProbeOptions& options) {
  constexpr int64_t kLayers = 24;
  std::vector<int64_t> ratios = {0, 0, 2, 2};
  ratios.resize(kLayers, 1);
  const int64_t picks = FewPicks(options);
  ProbeBuilder builder = BuilderOf(options, 128,
                                   {{"num_hidden_layers", kLayers},
                                    {"compress_ratios", ratios},
                                    {"o_lora_rank", 32},
                                    {"index_topk", picks}},
                                   16);
  std::vector<Probe> probes = MixingProbes(builder);
  probes.push_back(LateLayersProbe(builder));
  return CheckpointOf(std::move(builder), std::move(probes));
}

ProbeCheckpoint CountsCheckpoint(const ProbeOptions& options) {
  const Json released = ReleasedShape();
  Json changes = {{"o_lora_rank", 32},
                  {"index_topk", FewPicks(options)},
                  {"engram_vocab_size", 3000}};  // A table then has more than 65,536 rows.
  for (const char* const key :
       {"vocab_size", "num_hidden_layers", "compress_ratios", "kv_source_layer_ids",
        "index_source_layer_ids", "candidate_source_layer_id", "engram_layer_ids", "engram_n_heads",
        "num_attention_heads", "o_groups", "index_n_heads", "n_routed_experts"})
    changes[key] = released[key];
  ProbeBuilder builder = BuilderOf(options, 128, changes, 16);
  const bool sparse = IsWide(options.widths);
  LayerSelection selection(builder);
  std::vector<Probe> probes = EveryHeadAndLayerProbes(builder, selection);
  Append(probes, EveryExpertProbes(builder, selection, sparse));
  probes.push_back(VocabularyProbe(builder, selection.outputs(), sparse));
  if (options.engram) probes.push_back(EveryEngramColumnProbe(builder, selection.outputs()));
  return CheckpointOf(std::move(builder), std::move(probes));
}

// A window-only layer and a kv source of ratio 2.
ProbeCheckpoint FarCheckpoint(const ProbeOptions& options) {
  ProbeBuilder builder = BuilderOf(options, 160,
                                   {{"vocab_size", 768},
                                    {"num_hidden_layers", 2},
                                    {"compress_ratios", {0, 2}},
                                    {"kv_source_layer_ids", {1}},
                                    {"index_source_layer_ids", {1}},
                                    {"candidate_source_layer_id", kNone},
                                    {"engram_layer_ids", Json::array()},
                                    {"o_lora_rank", 64}});
  MarkWiring marks(builder, Nothing);
  const StateProbes state(marks, {}, {});
  std::vector probes = {state.Rings(options.context), state.Far(options.context)};
  return CheckpointOf(std::move(builder), std::move(probes));
}

ProbeCheckpoint SlotsCheckpoint(const ProbeOptions& options) {
  ProbeBuilder builder = BuilderOf(options, 512, {{"vocab_size", 768}});
  std::vector<Probe> probes = SlotProbes(builder);
  return CheckpointOf(std::move(builder), std::move(probes));
}

Json SkeletonWithDrafts(const ProbeOptions& options, int64_t vocab) {
  Json changes = DraftHeadOfSkeleton();
  changes["vocab_size"] = vocab;
  if (IsWide(options.widths)) changes["dspark_markov_rank"] = kReleasedMarkovRank;
  return changes;
}

ProbeCheckpoint DraftCheckpoint(const ProbeOptions& options) {
  ProbeBuilder builder = BuilderOf(options, 512, SkeletonWithDrafts(options, 1024));
  std::vector probes = {DraftProbe(builder)};
  return CheckpointOf(std::move(builder), std::move(probes));
}

ProbeCheckpoint ServerCheckpoint(const ProbeOptions& options) {
  ProbeBuilder builder =
      BuilderOf(options, 512, SkeletonWithDrafts(options, 2048), kServerRowChannels);
  std::vector<Probe> probes = ServerProbes(builder, options.context);
  return CheckpointOf(std::move(builder), std::move(probes));
}

}  // namespace

bool IsWide(const Config& widths) { return widths.hidden > 1024; }

ProbeCheckpoint BuildProbeCheckpoint(ProbeCheckpointKind kind, const ProbeOptions& options) {
  switch (kind) {
    case ProbeCheckpointKind::kSelection:
      return SelectionCheckpoint(options);
    case ProbeCheckpointKind::kDeep:
      return DeepCheckpoint(options);
    case ProbeCheckpointKind::kCounts:
      return CountsCheckpoint(options);
    case ProbeCheckpointKind::kFar:
      return options.full_far ? MainCheckpoint(options, kind) : FarCheckpoint(options);
    case ProbeCheckpointKind::kSlots:
      return SlotsCheckpoint(options);
    case ProbeCheckpointKind::kDraft:
      return DraftCheckpoint(options);
    case ProbeCheckpointKind::kServer:
      return ServerCheckpoint(options);
    default:
      return MainCheckpoint(options, kind);
  }
}

Design RandomCheckpoint(const ProbeOptions& options, bool fixed_routing) {
  const int64_t picks = FewPicks(options);
  Json changes = {{"index_topk", picks}, {"candidate_topk_blocks", DivideUp(picks, 8) + 4}};
  if (fixed_routing || IsWide(options.widths)) changes["n_routed_experts"] = kProbeExperts;
  Design design(ShapeOf(options, changes));
  const Config& c = design.config();
  design.Randomise("");
  if (IsWide(options.widths)) design.SaveDiskSpace();
  for (int64_t i = 0; i < c.hidden; ++i) design.Set("head.weight", c.end_tokens.front(), i, 0);
  for (int64_t n = 0; n < c.layer_count() && fixed_routing; ++n) {
    for (int64_t e = 0; e < c.experts_per_token; ++e) design.Set(n, "ffn.gate.bias", 0, e, 64);
  }
  return design;
}

}  // namespace lockstep
