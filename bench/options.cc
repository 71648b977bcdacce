#include "bench/options.h"

#include <algorithm>
#include <set>

#include "base/units.h"

namespace lockstep {

std::vector<BenchRow> BenchOptions::Rows(const Config& config) const {
  std::set<std::pair<int64_t, bool>> columns;
  for (const Context& context : contexts) {
    if (context.tokens < 2 || context.tokens > config.max_context)
      Refuse("--contexts: {} is not between 2 and the model's {} tokens",
             WithCommas(context.tokens), WithCommas(config.max_context));
    columns.emplace(context.tokens, context.planted);
  }
  if (std::ranges::count(kinds, RowKind::kAgent) > 0 &&
      std::ranges::all_of(contexts, &Context::planted))
    Refuse("--contexts: an agent's conversation is fed, and cannot be planted");
  std::vector<BenchRow> rows;
  for (const auto& [context, planted] : columns) {
    for (const RowKind kind : std::set(kinds.begin(), kinds.end())) {
      if (kind == RowKind::kAgent && planted) continue;
      for (const int64_t block :
           kind == RowKind::kReplay ? std::set(blocks.begin(), blocks.end()) : std::set<int64_t>{0})
        rows.push_back({{kind, block, context, planted}});
    }
  }
  return rows;
}

}  // namespace lockstep
