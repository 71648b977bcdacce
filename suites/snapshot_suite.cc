// Save, dirty the state with other tokens, restore, go on.
#include <algorithm>

#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {

namespace {

void AddRefusals(const Scope& scope, std::vector<Case>& cases) {
  constexpr size_t kLargestCopiedModelBytes = size_t{64} << 20;
  size_t bytes = 0;
  for (const SafetensorsFile& file : scope.model.checkpoint->files())
    bytes += file.file().bytes().size();
  for (const bool foreign : {false, true}) {
    CaseBuilder builder = scope.NewCase(
        {0, 6}, "refusals",
        foreign ? "a snapshot of a checkpoint one tensor apart" : "a damaged snapshot");
    if (foreign && bytes > kLargestCopiedModelBytes) builder.draft().shape = "{}";
    if (scope.context.planted) builder.draft().label.context = 0;
    builder.Begin(3).Do(Step::Kind::kSave).Feed(2, Logits::kAll);
    builder.Do(foreign ? Step::Kind::kRestoreForeign : Step::Kind::kRestoreDamaged)
        .Feed(1, Logits::kAll)
        .AddTo(cases);
  }
}

}  // namespace

std::vector<Case> SnapshotCases(const Scope& scope) {
  using Kind = Step::Kind;
  std::vector<Case> cases;
  for (const int64_t size : scope.blocks) {
    const TokenRange range = scope.Take(size + 2);
    for (const int64_t parity : {0, 1}) {
      if (scope.far() && parity == 0 && size != scope.blocks.front()) continue;
      int64_t saved = range.start > 0 ? 1 : std::max<int64_t>((range.length - size) / 3, 1);
      if ((range.start + saved) % 2 != parity) ++saved;
      const int64_t total = std::max<int64_t>(size, scope.far() ? 4 : 64);
      CaseBuilder builder = scope.NewCase(
          range, std::to_string(size),
          fmt::format("saved at {}, then blocks of {}", WithCommas(range.start + saved), size));
      builder.Begin(saved).Do(Kind::kSave);
      if (parity == 0) {
        // The same text goes on otherwise, past a whole ring; then a new subject has to do.
        builder.Stray(std::min(builder.left(), scope.config.window + 1)).Do(Kind::kRestore);
        builder.Feed(1, Logits::kAll).Do(Kind::kReopen);
      } else {
        // Saving changes nothing. Then another text overwrites every row that was saved, and leaves
        // a group open.
        builder.Feed(1, Logits::kAll).Dirty(std::min(saved + 2, range.length));
      }
      builder.Do(Kind::kRestore).Blocks(size, total).AddTo(cases);
    }
  }
  if (scope.first) AddRefusals(scope, cases);
  return cases;
}

}  // namespace lockstep
