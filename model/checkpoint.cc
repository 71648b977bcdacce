#include "model/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "model/config_forms.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxIndexBytes = int64_t{256} << 20;

bool IsTextTensor(const std::string& name) {
  return name.starts_with("layers.") || name.starts_with("embed.") || name.starts_with("norm.") ||
         name.starts_with("head.");
}

bool IsDraftTensor(const std::string& name) { return name.starts_with("mtp."); }

using TensorTest = bool (*)(const std::string& name);

// The files that the index names for the wanted tensors or, without an index, all that there are.
std::set<Path> WeightFiles(const Path& folder, TensorTest is_wanted) {
  std::set<Path> files;
  const Path index = folder / "model.safetensors.index.json";
  if (!exists(index)) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      const bool hidden = entry.path().filename().string().starts_with('.');
      if (entry.path().extension() == ".safetensors" && !hidden) files.insert(entry.path());
    }
    if (files.empty())
      Refuse(
          "{}: holds no .safetensors file; without weights, only 'inspect' of its config.json "
          "works",
          folder.string());
    return files;
  }
  const Json json = ReadJson(index, kMaxIndexBytes);
  const Field map = Field(json, index.string())["weight_map"];
  for (const auto& member : map.Members()) {
    if (!is_wanted(member.first)) continue;
    const Field name = map[member.first];
    if (name.Text().find('/') != std::string::npos || name.Text() != Excerpt(name.Text(), 255)) {
      name.Reject("must name a file in the checkpoint's folder");
    }
    const Path file = folder / name.Text();
    if (files.insert(file).second && !exists(file)) {
      Refuse("{}: this shard is missing; {} lists it", file.string(), index.filename().string());
    }
  }
  return files;
}

class TensorFinder {
 public:
  explicit TensorFinder(const Path& folder) : folder_(folder) {}

  void Add(const std::vector<SafetensorsFile>& files, TensorTest is_wanted) {
    for (const SafetensorsFile& file : files) {
      for (const auto& [name, tensor] : file.tensors()) {
        const auto [entry, added] = file_of_.emplace(name, &file);
        if (!added && is_wanted(name)) {
          Refuse("{}: tensor {} is also in {}", file.file().path().string(), Excerpt(name),
                 entry->second->file().path().filename().string());
        }
      }
    }
  }

  const uint8_t* Find(const TensorInfo& wanted) const {
    const auto entry = file_of_.find(wanted.name);
    if (entry == file_of_.end()) Refuse("{}: tensor {} is missing", folder_.string(), wanted.name);
    const StoredTensor& found = entry->second->tensors().at(wanted.name);
    const std::string file = entry->second->file().path().string();
    if (found.info.type != wanted.type) {
      Refuse("{}: tensor {} has type {}, but must have {}", file, wanted.name,
             Excerpt(found.info.type), wanted.type);
    }
    if (found.info.shape != wanted.shape) {
      Refuse("{}: tensor {} has shape [{}], but config.json implies [{}]", file, wanted.name,
             Excerpt(fmt::format("{}", fmt::join(found.info.shape, ", "))),
             fmt::join(wanted.shape, ", "));
    }
    if (found.info.bytes != wanted.bytes) {
      Refuse("{}: tensor {} has {} bytes, but its type and shape take {}", file, wanted.name,
             found.info.bytes, wanted.bytes);
    }
    return found.data;
  }

  void operator()(const WeightLayout& layout, Matrix& matrix) const {
    matrix.values = Find(layout.values);
    if (matrix.quantised()) matrix.scales = Find(layout.scales);
  }

  // Running only the first layers is a fair use, but it gives other logits and may be a mistake.
  void WarnOfLeftovers(const Config& config) const {
    for (int64_t n = 0; n <= config.layer_count(); ++n) {
      const bool exists = n < config.layer_count();
      const LayerConfig layer = exists ? config.layers[n] : LayerConfig();
      for (const auto& [part, used] :
           {std::pair{"attn.wq_a", exists}, std::pair{"engram.embed", layer.engram != kNone},
            std::pair{"attn.compressor.wkv", layer.is_kv_source},
            std::pair{"attn.indexer.wq_b", layer.is_index_source}}) {
        const std::string name = fmt::format("layers.{}.{}.weight", n, part);
        if (used || !file_of_.contains(name)) continue;
        return fmt::print(
            stderr, "lockstep: warning: {}: the weights hold {}, which config.json leaves out\n",
            folder_.string(), name);
      }
    }
  }

 private:
  const Path& folder_;
  std::unordered_map<std::string_view, const SafetensorsFile*> file_of_;
};

}  // namespace

Checkpoint::Checkpoint(Path folder) : folder_(std::move(folder)) {
  RefuseLookalikes(folder_);
  std::error_code unreadable;
  if (!is_directory(folder_, unreadable)) Refuse("{}: not a checkpoint folder", folder_.string());
  config_ = ReadConfig(folder_ / "config.json");
  const std::set<Path> text_files = WeightFiles(folder_, IsTextTensor);
  for (const Path& file : text_files) files_.emplace_back(file);
  TensorFinder finder(folder_);
  finder.Add(files_, IsTextTensor);
  if (std::ranges::none_of(files_, [](const SafetensorsFile& file) {
        return std::ranges::any_of(file.tensors(),
                                   [](const auto& t) { return IsTextTensor(t.first); });
      })) {
    Refuse(
        "{}: no tensor has a released name, such as embed.weight, so it looks like a conversion "
        "for MLX or Transformers; give the released checkpoint's own folder",
        folder_.string());
  }
  ForEachWeight(config_, weights_, std::cref(finder));
  finder.WarnOfLeftovers(config_);
  engram_ = DeriveEngram(config_, folder_);
  try {
    if (config_.has_draft()) OpenDraftHead(text_files);
  } catch (const InputError& error) {
    config_.draft = {};
    config_.why_no_draft = error.what();
    draft_weights_ = {};
    draft_files_.clear();
  }
}

void Checkpoint::OpenDraftHead(const std::set<Path>& text_files) {
  for (const Path& file : WeightFiles(folder_, IsDraftTensor)) {
    if (!text_files.contains(file)) draft_files_.emplace_back(file);
  }
  TensorFinder finder(folder_);
  finder.Add(files_, IsDraftTensor);
  finder.Add(draft_files_, IsDraftTensor);
  ForEachDraftWeight(config_, draft_weights_, std::cref(finder));
  draft_weights_.stages.embed = weights_.embed;
  draft_weights_.stages.head = weights_.head;
}

}  // namespace lockstep
