// Passes that have been captured. No buffer ever moves, so none is captured twice.

#ifndef LOCKSTEP_ENGINE_GRAPHS_H_
#define LOCKSTEP_ENGINE_GRAPHS_H_

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "engine/caches.h"
#include "kernels/backend.h"

namespace lockstep {

class Graphs {
 public:
  // All that the operations of a pass depend on: its shape, and whose caches each segment has.
  using Key = std::pair<std::vector<int64_t>, std::vector<const Caches*>>;

  // Runs `pass`, or its graph. A pass is captured when its key comes a second time.
  void Run(Backend& backend, Key key, const std::function<void()>& pass);
  // Must come before the end of those caches.
  void Forget(const Caches* caches);

 private:
  std::map<Key, std::unique_ptr<Graph>> graphs_;  // Null for a key that has come once.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_GRAPHS_H_
