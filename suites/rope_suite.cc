// Blocks that start at offsets, out to the last position of the context.
#include <algorithm>
#include <set>

#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {

std::vector<Case> RopeCases(const Scope& scope) {
  std::vector<Case> cases;
  for (const int64_t size : scope.blocks) {
    const TokenRange range = scope.Take(size + 2);
    std::set<int64_t> offsets = {range.length - size};
    // 257 is the first position that bfloat16 cannot hold.
    if (range.start == 0) offsets.insert({1, std::min<int64_t>(257, range.length - size)});
    for (const int64_t offset : offsets) {
      scope
          .NewCase(range, std::to_string(size),
                   fmt::format("block of {} at {}", size, WithCommas(range.start + offset)))
          .Begin(offset)
          .Block(size)
          .AddTo(cases);
    }
  }
  if (!scope.midway()) return cases;

  // Between the contexts, across each power of two: the angles lose a bit there.
  for (int64_t power = 256; power < scope.context.tokens; power *= 2) {
    if (power <= scope.shorter_context) continue;
    scope.NewCase({power - 3, 6}, "mixed", fmt::format("blocks across {}", WithCommas(power)))
        .Begin()
        .Feed(1, Logits::kAll)
        .Feed(4, Logits::kAll)
        .Feed(1, Logits::kAll)
        .AddTo(cases);
  }
  return cases;
}

}  // namespace lockstep
