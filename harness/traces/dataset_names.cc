#include "harness/traces/dataset_names.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

constexpr size_t kMostTypingErrors = 2;
constexpr size_t kLongestComparedName = 200;

size_t NameDistance(const std::string& a, const std::string& b) {
  return EditDistance(Lowercase(a.substr(0, kLongestComparedName)),
                      Lowercase(b.substr(0, kLongestComparedName)));
}

template <typename Names>
const std::string& NearestName(const Names& names, const std::string& name) {
  return *std::ranges::min_element(
      names, {}, [&](const std::string& other) { return NameDistance(name, other); });
}

// Margins and cutoffs only describe a top-k choice, so no dump needs them.
bool IsComputedBy(const LayerConfig& layer, Stage stage) {
  switch (stage) {
    case Stage::kEngramRows:
    case Stage::kEngramGate:
    case Stage::kEngramOut:
      return layer.engram != kNone;
    case Stage::kIndexK:
    case Stage::kCompressedKv:
      return layer.is_kv_source;
    case Stage::kCandidateBlocks:
      return layer.makes_candidates;
    case Stage::kIndexIds:
      return layer.is_index_source;
    case Stage::kCandidateMargin:
    case Stage::kIndexMargin:
    case Stage::kIndexCut:
    case Stage::kExpertMargin:
      return false;
    default:
      return true;
  }
}

// By layer, with those that belong to none under kNone.
std::map<int64_t, std::set<std::string>> StageNames(const Config& config) {
  std::map<int64_t, std::set<std::string>> names;
  for (size_t i = 0; i < kStages.size(); ++i) {
    const auto stage = static_cast<Stage>(i);
    if (stage >= Stage::kFinalStream) {
      names[kNone].insert(DatasetName(stage, kNone));
      continue;
    }
    for (int64_t layer = 0; layer < config.layer_count(); ++layer) {
      if (IsComputedBy(config.layers[layer], stage)) names[layer].insert(DatasetName(stage, layer));
    }
  }
  return names;
}

// The first number in it, as in "model.layers.2.query", or else kNone.
int64_t LayerIn(const std::string& name) {
  int64_t layer = kNone;
  const size_t digit = std::min(name.find_first_of("0123456789"), name.size());
  std::from_chars(name.data() + digit, name.data() + name.size(), layer);
  return layer;
}

std::vector<std::string> LinesOfMissing(const Trace& trace, const std::set<std::string>& wanted,
                                        const std::vector<std::string>& unknown) {
  std::multimap<size_t, std::string> by_distance;
  for (const std::string& name : wanted) {
    if (trace.Find(name) != nullptr) continue;
    std::string line = fmt::format("{} has no dataset '{}'", trace.source, name);
    size_t distance = 0;
    if (!unknown.empty()) {
      const std::string& nearest = NearestName(unknown, name);
      line += fmt::format("; the nearest name is '{}'", Excerpt(nearest));
      distance = NameDistance(name, nearest);
    }
    // The verdict's line has room for only a few, and the logits matter most.
    by_distance.emplace(name == "logits" ? 0 : distance, std::move(line));
  }
  std::vector<std::string> lines;
  lines.reserve(by_distance.size());
  for (const auto& [distance, line] : by_distance) lines.push_back(line);
  return lines;
}

}  // namespace

std::vector<std::string> UnknownDatasets(const Trace& trace) {
  std::vector<std::string> names;
  for (const auto& [name, dataset] : trace.datasets) {
    const bool known = SiteOfDataset(name) || name == "tokens" || name == "state_digests" ||
                       name.starts_with("positions_");
    if (!known) names.push_back(name);
  }
  return names;
}

std::vector<std::string> MissingDatasets(const Trace& trace, const Trace& other) {
  std::vector<std::string> unknown = UnknownDatasets(trace);
  std::erase_if(unknown, [&](const std::string& name) { return other.Find(name) != nullptr; });
  std::set<std::string> wanted;
  if (!unknown.empty() || other.Find("logits") != nullptr) wanted.insert("logits");
  for (const auto& [name, dataset] : other.datasets) {
    if (!unknown.empty() && SiteOfDataset(name)) wanted.insert(name);
  }
  return LinesOfMissing(trace, wanted, unknown);
}

std::vector<std::string> MissingDatasets(const Trace& trace, const Config& config) {
  const std::vector<std::string> unknown = UnknownDatasets(trace);
  if (unknown.empty()) return {};
  std::set<int64_t> layers;
  for (const std::string& name : unknown) layers.insert(LayerIn(name));
  layers.erase(kNone);
  std::set<std::string> wanted = {"logits"};
  std::set<std::string> all;
  for (const auto& [layer, names] : StageNames(config)) {
    all.insert(names.begin(), names.end());
    if (layers.contains(layer)) wanted.insert(names.begin(), names.end());
  }
  for (const std::string& name : unknown) {
    const std::string& nearest = NearestName(all, name);
    if (NameDistance(name, nearest) <= kMostTypingErrors) wanted.insert(nearest);
  }
  return LinesOfMissing(trace, wanted, unknown);
}

}  // namespace lockstep
