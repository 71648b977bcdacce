#include <fmt/ranges.h>

#include "base/units.h"
#include "cli/command.h"
#include "engine/device_weights.h"
#include "engine/runtime.h"
#include "model/presets.h"

namespace lockstep::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

struct InspectFlags {
  std::string model = "toy";
  std::string context;
};

void DescribeShape(const Config& c, Table& table) {
  std::vector<int64_t> ratios;
  std::vector<int64_t> index_sources;
  std::string candidates = "none";
  for (const LayerConfig& layer : c.layers) {
    if (layer.is_index_source) index_sources.push_back(std::ssize(ratios));
    if (layer.makes_candidates) {
      candidates = fmt::format("layer {} keeps {} blocks of {} rows", ratios.size(),
                               c.candidate_blocks, c.candidate_block_size);
    }
    ratios.push_back(layer.ratio);
  }
  const auto add = [&](const char* title, bool present, const std::string& text) {
    table.push_back({title, present ? text : "none"});
  };
  add("stream", true,
      fmt::format("{} copies of {}, vocabulary {}, context {}", c.copies, c.hidden,
                  WithCommas(c.vocab), WithCommas(c.max_context)));
  add("layers", true, fmt::format("{}, of ratios {}", c.layer_count(), fmt::join(ratios, " ")));
  add("attention", true,
      fmt::format("{} heads of {}, {} rotated, window {}", c.heads, c.head_dim, c.rope_dim,
                  c.window));
  add("kv sources", !c.kv_sources.empty(), fmt::format("layers {}", fmt::join(c.kv_sources, " ")));
  add("indexer", !index_sources.empty(),
      fmt::format("layers {}; {} heads of {}, top {}", fmt::join(index_sources, " "), c.index_heads,
                  c.index_dim, c.index_topk));
  add("candidates", true, candidates);
  add("experts", true,
      fmt::format("{} of {} and a shared one, each {} wide", c.experts_per_token, c.experts,
                  c.expert_dim));
  add("engram", !c.engram_layers.empty(),
      fmt::format("layers {}; up to {}-grams, {} heads of {}, {} token classes",
                  fmt::join(c.engram_layers, " "), c.ngram, c.engram_heads, c.engram_dim,
                  WithCommas(c.engram_classes)));
}

void DescribeMemory(const Config& config, int64_t context, const Knobs& knobs, Table& table) {
  const auto add = [&](const std::string& title, int64_t bytes, const std::string& note = "") {
    table.push_back(
        {title, fmt::format("{} ({} bytes){}", ByteSize(bytes), WithCommas(bytes), note)});
  };
  Weights weights;
  int64_t weight_bytes = 0;
  ForEachWeight(config, weights, [&](const WeightLayout& layout, const Matrix& /*matrix*/) {
    weight_bytes += layout.values.bytes + layout.scales.bytes;
  });
  add("weights", weight_bytes, ", mapped and read on demand");
  DraftWeights draft;
  int64_t draft_bytes = 0;
  ForEachDraftWeight(config, draft, [&](const WeightLayout& layout, const Matrix& /*matrix*/) {
    draft_bytes += layout.values.bytes + layout.scales.bytes;
  });
  if (draft_bytes > 0) add("draft weights", draft_bytes, ", besides those, and all on rank 0");
  const std::vector<int64_t> starts = ShardStarts(knobs.shards, config.experts, RanksOf(knobs));
  for (size_t rank = 0; rank + 1 < starts.size() && (starts.size() > 2 || knobs.backend != "cpu");
       ++rank) {
    const int64_t experts = starts[rank + 1] - starts[rank];
    add(fmt::format("  on rank {}", rank),
        WeightBytesOfRank(config, static_cast<int64_t>(rank), experts),
        fmt::format(": {} experts{}", experts,
                    rank > 0 ? "" : ", and all else but the engram tables"));
  }
  add("working memory",
      Workspace(config, knobs.chunk_tokens, *MakeBackend(OnThisCpu(knobs))).MostBytes(),
      fmt::format(" at DSV41_HC_PREFILL_CHUNK={}, whatever the context", knobs.chunk_tokens));
  add("state", StateBytes(config, context),
      fmt::format(" for each sequence of {} tokens", WithCommas(context)));
  std::map<PieceKind, int64_t> by_kind;
  for (const Piece& piece : StatePieces(config, context)) by_kind[piece.kind] += piece.bytes();
  for (const auto& [kind, bytes] : by_kind) add("  " + Name(kind), bytes);
  if (config.has_draft())
    add("context rows", DraftBytes(config, context), " more for each sequence, for drafts");
}

Config DescribeFiles(const std::string& model, const Knobs& knobs, Table& table) {
  const Path path = ModelFolder(model, knobs.cache_dir);
  if (is_regular_file(path)) {
    table.push_back({"configuration", path.string() + " alone; no weights were looked at"});
    return ReadConfig(path);
  }
  const Checkpoint checkpoint(path);
  int64_t tensors = 0;
  int64_t bytes = 0;
  for (const SafetensorsFile& file : checkpoint.files()) {
    tensors += std::ssize(file.tensors());
    bytes += std::ssize(file.file().bytes());
  }
  table.push_back({"checkpoint", path.string()});
  table.push_back({"files", fmt::format("{}, with {} tensors in {}", checkpoint.files().size(),
                                        WithCommas(tensors), ByteSize(bytes))});
  return checkpoint.config();
}

}  // namespace

Action InspectCommand(CLI::App& app) {
  const auto flags = std::make_shared<InspectFlags>();
  app.add_option("MODEL,--model", flags->model,
                 "A checkpoint folder, a preset, or a config.json alone")
      ->capture_default_str();
  app.add_option("--context", flags->context, "Tokens, such as 32k; the model's most by default");

  return [flags](const Knobs& knobs) {
    Table table;
    const Config config = DescribeFiles(flags->model, knobs, table);
    const int64_t context =
        flags->context.empty() ? config.max_context : ParseCount(flags->context, "--context");
    if (context > config.max_context) {
      Refuse("--context: {} is past the model's context of {} tokens", flags->context,
             config.max_context);
    }
    DescribeShape(config, table);
    const DraftConfig& draft = config.draft;
    table.push_back(
        {"draft head",
         config.has_draft()
             ? fmt::format("{} stages that make {} guesses, with {} of {} experts", draft.stages,
                           draft.places, draft.experts_per_token, draft.experts)
         : config.why_no_draft.empty() ? "none"
                                       : "left out: " + config.why_no_draft});
    DescribeMemory(config, context, knobs, table);
    fmt::print("{}", Columns(table));
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
