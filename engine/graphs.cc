#include "engine/graphs.h"

#include <algorithm>

namespace lockstep {

void Graphs::Run(Backend& backend, Key key, const std::function<void()>& pass) {
  constexpr size_t kMostShapes = 256;
  const auto known = graphs_.find(key);
  if (known == graphs_.end()) {
    if (graphs_.size() >= kMostShapes)
      std::erase_if(graphs_, [](const auto& entry) { return !entry.second; });
    if (graphs_.size() < kMostShapes) graphs_.emplace(std::move(key), nullptr);
    return pass();
  }
  if (!known->second) known->second = backend.Capture(pass);
  known->second ? known->second->Launch() : pass();
}

void Graphs::Forget(const Caches* caches) {
  std::erase_if(graphs_, [&](const auto& entry) {
    return std::ranges::count(entry.first.second, caches) > 0;
  });
}

}  // namespace lockstep
