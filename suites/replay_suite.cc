// A prefix, then blocks.
#include <algorithm>
#include <set>

#include "base/units.h"
#include "model/random.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

// So that small blocks, and far positions, do not take all the time.
constexpr int64_t kMostFeeds = 256;
constexpr int64_t kMostTokensFar = 12;
constexpr int64_t kMostMixedFar = 96;

// Feeds a prefix that ends at a position of this parity, and leaves room for a block.
CaseBuilder AfterPrefix(const Scope& scope, int64_t block, int64_t parity, const std::string& label,
                        const std::string& what) {
  const TokenRange range = scope.Take(block + 2);
  int64_t prefix = range.start > 0 ? 1
                                   : std::clamp<int64_t>(range.length * (parity + 1) / 3, 1,
                                                         range.length - block - 1);
  if ((range.start + prefix) % 2 != parity) ++prefix;
  CaseBuilder builder = scope.NewCase(
      range, label, fmt::format("{} from {}", what, WithCommas(range.start + prefix)));
  // Planting overwrites all that a few other tokens would leave.
  if (range.start == 0) builder.Dirty(std::min(scope.length / 2, 2 * scope.config.window) | 1);
  builder.Begin().Feed(prefix, parity == 0 ? Logits::kLast : Logits::kNone);
  return builder;
}

// From the snapshots that the long prefill leaves on its way.
void AddPowersOfTwo(const Scope& scope, std::vector<Case>& cases) {
  std::set<int64_t> positions = {scope.context.tokens};
  for (int64_t power = 512; power < scope.context.tokens; power *= 2) {
    if (scope.Covers(power)) positions.insert(power);
  }
  for (const int64_t position : positions) {
    const TokenRange range = scope.Around(position, scope.FullLength());
    for (const int64_t size : scope.blocks) {
      scope
          .NewCase(range, std::to_string(size),
                   fmt::format("blocks of {} over the {} tokens at {}", size,
                               WithCommas(range.length), WithCommas(position)))
          .Begin()
          .Blocks(size)
          .AddTo(cases);
    }
  }
}

}  // namespace

std::vector<Case> ReplayCases(const Scope& scope) {
  const int64_t window = scope.config.window;

  std::set<int64_t> sizes(scope.blocks.begin(), scope.blocks.end());
  sizes.insert(2);
  if (!scope.far()) sizes.insert({std::max<int64_t>(window - 1, 1), window + 1});

  std::vector<Case> cases;
  if (scope.context.long_fed()) AddPowersOfTwo(scope, cases);
  int64_t only_parity = 0;
  for (const int64_t size : sizes) {
    only_parity = 1 - only_parity;
    for (const int64_t parity : {0, 1}) {
      if (scope.far() && parity != only_parity) continue;
      AfterPrefix(scope, size, parity, std::to_string(size), fmt::format("blocks of {}", size))
          .Blocks(size, scope.far() ? std::max(size, kMostTokensFar) : size * kMostFeeds)
          .AddTo(cases);
    }
  }
  for (const int64_t parity : {0, 1}) {
    Random random(scope.seed + parity, "mixed blocks");
    CaseBuilder builder = AfterPrefix(scope, 2, parity, "mixed", "mixed blocks and logits");
    for (int64_t left = std::min(builder.left(), scope.far() ? kMostMixedFar : kMaxContext);
         left > 0;) {
      const int64_t longest = std::array<int64_t, 3>{3, 17, 2 * window + 2}[random.Below(3)];
      const int64_t size = std::min(random.Between(1, longest), left);
      left -= size;
      builder.Block(size, static_cast<Logits>(random.Below(3)));
    }
    builder.AddTo(cases);
  }
  return cases;
}

}  // namespace lockstep
