// The experts in even and uneven shards. Under mpirun, a layout with a count for each rank goes to
// them.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "suites/suites.h"

namespace lockstep {

void SpareTheGpus(Case& c) {
  if (c.knobs.relay.empty() || c.knobs.backend == "cpu") return;
  c.knobs.relay.clear();
  c.shape = "{}";
  c.stream.fed = false;
  c.label.name += ", on toy";
}

std::vector<Case> ShardsCases(const Scope& scope) {
  std::vector<Case> cases;
  if (!scope.first) return cases;
  const int64_t experts = scope.config.experts;
  const auto evenly = [&](int64_t shards) {
    std::vector<int64_t> counts(shards, experts / shards);
    std::fill_n(counts.begin(), experts % shards, experts / shards + 1);
    return fmt::format("{}", fmt::join(counts, ","));
  };
  const std::set<std::string> layouts = {scope.knobs.shards, evenly(2), evenly(5),
                                         fmt::format("1,0,{}", experts - 1),
                                         fmt::format("{},1", experts - 1)};
  for (const std::string& layout : layouts) {
    CaseBuilder builder = scope.NewCase(scope.Take(3), "mixed", "experts as " + layout);
    builder.knobs().shards = layout;
    // In a step most shards have nothing to do, and in a block all have.
    builder.Begin().Block(1).Block(std::min<int64_t>(builder.left() - 1, 67)).Block(1);
    if (layout != scope.knobs.shards) SpareTheGpus(builder.draft());
    builder.AddTo(cases);
  }
  return cases;
}

}  // namespace lockstep
