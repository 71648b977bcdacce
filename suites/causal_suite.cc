// A block's later tokens change; its earlier logits must not.
#include <algorithm>
#include <set>

#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {

std::vector<Case> CausalCases(const Scope& scope) {
  // A block of one has no later token. A block of four holds a whole pair wherever it starts.
  std::set<int64_t> sizes(scope.blocks.begin(), scope.blocks.end());
  sizes.erase(1);
  sizes.insert(4);

  std::vector<Case> cases;
  for (const int64_t size : sizes) {
    const TokenRange range = scope.Take(size + 2);
    // After a full ring, where a block that enters it too early overwrites what it needs.
    const int64_t prefix =
        range.start > 0 ? 1 : std::min(range.length - size, 2 * scope.config.window + 1);
    CaseBuilder builder =
        scope.NewCase(range, std::to_string(size),
                      fmt::format("block of {} at {}", size, WithCommas(range.start + prefix)));
    // This cut parts a pair.
    std::set<int64_t> cuts = {size / 2 +
                              (size > 2 && (range.start + prefix + size / 2) % 2 == 0 ? 1 : 0)};
    if (!scope.far()) {
      cuts.insert({1, size / 2, size - 1});
      builder.Begin(prefix).Block(size);
    }
    for (const int64_t kept : cuts) builder.Begin(prefix).Stray(size, kept);
    builder.AddTo(cases);
  }
  return cases;
}

}  // namespace lockstep
