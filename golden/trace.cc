#include "golden/trace.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/error.h"

namespace lockstep {

const Dataset* Trace::Find(const std::string& name) const {
  const auto found = datasets.find(name);
  return found == datasets.end() ? nullptr : &found->second;
}

std::vector<int32_t> Trace::List(const std::string& name) const {
  const Dataset* const list = Find(name);
  if (list == nullptr) Refuse("{}: /{} is missing", source, name);
  const auto is_long = [](int64_t axis) { return axis != 1; };
  if (!list->integer || list->shape.empty() || std::ranges::count_if(list->shape, is_long) > 1) {
    Refuse("{}: /{} must be a list of integers, for one sequence", source, name);
  }
  return {list->words.begin(), list->words.end()};
}

std::vector<int32_t> Trace::RowNumbers(const std::string& name, Axis axis) const {
  std::vector<int32_t> numbers(datasets.at(name).rows());
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::string list = axis == Axis::kNarrow ? "positions_narrow" : "positions_wide";
  if (axis == Axis::kAll || axis == Axis::kRows || Find(list) == nullptr) return numbers;
  std::vector<int32_t> listed = List(list);
  if (listed.size() != numbers.size()) {
    Refuse("{}: /{} has {} rows, but /{} lists {}", source, name, numbers.size(), list,
           listed.size());
  }
  const Dataset* const tokens = Find("tokens");
  for (const int32_t position : listed) {
    if (position >= 0 && (tokens == nullptr || position < tokens->rows())) continue;
    Refuse("{}: /{} lists position {}, at which there is no token", source, list, position);
  }
  return listed;
}

std::string DatasetName(Stage stage, int64_t layer) {
  const std::string name(Info(stage).name);
  return layer == kNone ? name : fmt::format("layers/{}/{}", layer, name);
}

std::optional<Site> SiteOfDataset(const std::string& name) {
  constexpr std::string_view kLayers = "layers/";
  int64_t layer = kNone;
  if (name.starts_with(kLayers)) {
    std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer);
  }
  for (size_t i = 0; i < kStages.size(); ++i) {
    const auto stage = static_cast<Stage>(i);
    if ((stage >= Stage::kFinalStream) == (layer < 0) && DatasetName(stage, layer) == name) {
      return Site{stage, layer, 0};
    }
  }
  return std::nullopt;
}

Recorder::Recorder(const Config& config, int64_t tokens, Trace& trace)
    : config_(config), trace_(trace) {
  std::vector<int32_t> positions(tokens);
  std::iota(positions.begin(), positions.end(), 0);
  trace.datasets["positions_narrow"] = Dataset::Of({tokens}, positions);
  trace.datasets["positions_wide"] = Dataset::Of({tokens}, positions);
  // These are there even if no group closes.
  for (const int64_t layer : config.kv_sources) {
    DatasetOf(Stage::kIndexK, layer);
    DatasetOf(Stage::kCompressedKv, layer);
  }
}

Dataset& Recorder::DatasetOf(Stage stage, int64_t layer) {
  Dataset& dataset = trace_.datasets[DatasetName(stage, layer)];
  if (dataset.shape.empty()) {
    dataset.shape = StageShape(config_, stage);
    dataset.shape.insert(dataset.shape.begin(), 0);
  }
  return dataset;
}

template <typename T>
void Recorder::Record(const Site& site, std::span<T> values) {
  if (site.stage == Stage::kLogits) return;  // A trace holds those that the feed returns.
  Dataset& dataset = DatasetOf(site.stage, site.layer);
  LOCKSTEP_ASSERT(site.index == dataset.shape[0]);
  ++dataset.shape[0];
  dataset.integer = std::is_integral_v<T>;
  for (const T value : values) dataset.words.push_back(std::bit_cast<uint32_t>(value));
}

template void Recorder::Record(const Site&, std::span<float>);
template void Recorder::Record(const Site&, std::span<int32_t>);

}  // namespace lockstep
