// Blocks that end one below, at and one above a capacity, which the caches then outgrow.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

constexpr std::array<int64_t, 3> kCapacities = {32768, 65536, 131072};
// Enough to close the first group past the capacity, and to read its row.
constexpr int64_t kTokensAfter = 4;

void AddCapacity(const Scope& scope, int64_t capacity, std::vector<Case>& cases) {
  const int64_t longest = std::min(scope.blocks.back(), capacity - 2);
  for (const int64_t size : scope.blocks) {
    // A block too long for this capacity starts at 1, and crosses it all the same.
    const int64_t before =
        std::min(size <= scope.length ? std::min(longest, scope.length) : size, capacity - 2);
    const TokenRange range = {capacity - 1 - before, std::max(before, size) + 2 + kTokensAfter};
    for (const int64_t prealloc : {capacity, 4 * capacity}) {
      CaseBuilder builder =
          scope.NewCase(range, std::to_string(size),
                        fmt::format("blocks of {} across {} with {} preallocated", size,
                                    WithCommas(capacity), WithCommas(prealloc)));
      for (const int64_t past : {-1, 0, 1}) {
        if (prealloc > capacity && past < 1) continue;
        // Capacity is never given back, so each crossing needs a new subject.
        if (!builder.draft().steps.empty()) builder.Do(Step::Kind::kReopen);
        builder.Begin(std::max<int64_t>(capacity + past - size - range.start, 0)).Block(size);
        builder.Feed(1, Logits::kAll).Feed(1, Logits::kAll).Feed(kTokensAfter - 2, Logits::kAll);
      }
      builder.knobs().prealloc_tokens = prealloc;
      builder.AddTo(cases);
    }
  }
}

}  // namespace

std::vector<Case> CapacityCases(const Scope& scope) {
  std::vector<Case> cases;
  const int64_t most = std::min(scope.context.tokens, scope.config.max_context - 1 - kTokensAfter);
  for (const int64_t capacity : kCapacities) {
    if (scope.Covers(capacity) && capacity <= most) AddCapacity(scope, capacity, cases);
  }
  // No context reaches those, so a smaller capacity stands in.
  if (scope.last && most < kCapacities.front()) {
    AddCapacity(scope, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 4))),
                cases);
  }
  return cases;
}

}  // namespace lockstep
