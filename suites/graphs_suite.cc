// The same steps and blocks with graphs and without. A graph is captured early, and then has to go
// through growth, a restore, a reset and another sequence.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "suites/suites.h"

namespace lockstep {

std::vector<Case> GraphsCases(const Scope& scope) {
  std::vector<Case> cases;
  if (scope.far() && !scope.first) return cases;
  // The second block of a size is captured, and the third is the first after that.
  constexpr int64_t kBlocks = 3;
  const int64_t longest = std::min(scope.blocks.back(), Knobs().replay_block);
  const int64_t middling = *std::ranges::lower_bound(scope.blocks, std::min<int64_t>(2, longest));
  for (const int64_t size : std::set<int64_t>{
           1, std::min({middling, longest, std::max<int64_t>(scope.length / 8, 2)})}) {
    const TokenRange range = scope.Take(2 * kBlocks * size + 1);
    // From the start of a sequence, this goes from where all rows are picked to where they are not.
    const int64_t onward =
        std::clamp<int64_t>(4 * scope.config.index_topk + 1, 1,
                            std::max<int64_t>(range.length - 2 * kBlocks * size, 1));
    for (const std::string graphs : {"on", "off"}) {
      CaseBuilder builder = scope.NewCase(range, std::to_string(size),
                                          fmt::format("blocks of {}, graphs {}", size, graphs));
      const auto blocks = [&](int64_t count) {
        for (int64_t i = 0; i < count; ++i)
          graphs == "on" ? builder.Block(size) : builder.Feed(size, Logits::kAll);
      };
      builder.knobs().graphs = graphs;
      // With shards nothing is captured.
      builder.knobs().shards = Knobs().shards;
      builder.knobs().replay_block = std::max(size, builder.knobs().replay_block);
      builder.knobs().prealloc_tokens = 0;  // So the caches grow with every block.
      builder.Begin();
      blocks(kBlocks);
      builder.Do(Step::Kind::kSave).Feed(onward, Logits::kLast);
      blocks(kBlocks);
      builder.Dirty(size).Do(Step::Kind::kRestore);
      blocks(1);
      builder.Do(Step::Kind::kSwitch).Begin();
      blocks(kBlocks);
      builder.Do(Step::Kind::kSwitch);
      blocks(1);
      SpareTheGpus(builder.draft());
      builder.knobs().relay.clear();
      builder.AddTo(cases);
    }
  }
  return cases;
}

}  // namespace lockstep
