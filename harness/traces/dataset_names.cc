#include "harness/traces/dataset_names.h"

#include <algorithm>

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

}  // namespace

std::set<std::string> StageNames(const Config& config) {
  std::set<std::string> names;
  for (size_t stage = 0; stage < kStages.size(); ++stage) {
    const bool of_layers = static_cast<Stage>(stage) < Stage::kFinalStream;
    for (int64_t layer = 0; layer < (of_layers ? config.layer_count() : 1); ++layer)
      names.insert(DatasetName(static_cast<Stage>(stage), of_layers ? layer : kNone));
  }
  return names;
}

std::vector<std::string> UnknownDatasets(const Trace& trace) {
  std::vector<std::string> names;
  for (const auto& [name, dataset] : trace.datasets) {
    const bool known = SiteOfDataset(name) || name == "tokens" || name == "state_digests" ||
                       name.starts_with("positions_");
    if (!known) names.push_back(name);
  }
  return names;
}

std::vector<std::string> MissingDatasets(const Trace& trace, const std::set<std::string>& wanted,
                                         bool logits_demanded) {
  const std::vector<std::string> unknown = UnknownDatasets(trace);
  std::set<std::string> missing;
  for (const std::string& name : wanted.empty() ? std::vector<std::string>() : unknown) {
    const std::string& nearest = NearestName(wanted, name);
    if (NameDistance(name, nearest) <= kMostTypingErrors) missing.insert(nearest);
    logits_demanded = logits_demanded || name.find('/') == std::string::npos ||
                      Lowercase(name).find("logit") != std::string::npos;
  }
  if (logits_demanded && wanted.contains("logits")) missing.insert("logits");
  std::vector<std::string> lines;
  for (const std::string& name : missing) {
    if (trace.Find(name) != nullptr) continue;
    lines.push_back(fmt::format(
        "{} has no dataset '{}'{}", trace.source, name,
        unknown.empty()
            ? ""
            : fmt::format("; the nearest name is '{}'", Excerpt(NearestName(unknown, name)))));
  }
  return lines;
}

}  // namespace lockstep
