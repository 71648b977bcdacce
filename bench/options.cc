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
      const BenchRow plain{{kind, 0, context, planted}};
      const auto add_each = [&](const std::vector<int64_t>& values, int64_t RowLabel::*field) {
        for (const int64_t value : std::set(values.begin(), values.end()))
          rows.emplace_back(plain).label.*field = value;
      };
      if (kind == RowKind::kBatch) {
        add_each(sequences, &RowLabel::sequences);
      } else if (kind == RowKind::kSpeculative) {
        add_each(acceptance_percents, &RowLabel::acceptance_percent);
      } else {
        add_each(kind == RowKind::kReplay ? blocks : std::vector<int64_t>{0}, &RowLabel::block);
      }
    }
  }
  const auto add_unused = [&](const RowLabel& label, const char* why) {
    Sample& sample = rows.emplace_back(BenchRow{label, {}, true}).samples.emplace_back();
    sample.outcome = Outcome::kUnable;
    sample.detail = why;
  };
  for (const int64_t block : blocks_named ? blocks : std::vector<int64_t>()) {
    if (std::ranges::count(kinds, RowKind::kReplay) == 0)
      add_unused({RowKind::kReplay, block, columns.begin()->first, columns.begin()->second},
                 "--blocks is for the row replay, which --rows does not name");
  }
  for (const auto& [context, planted] : columns) {
    if (contexts_named && planted &&
        std::ranges::count(kinds, RowKind::kAgent) == std::ssize(kinds))
      add_unused({RowKind::kAgent, 0, context, true}, "an agent's conversation cannot be planted");
  }
  return rows;
}

void BenchOptions::RequireWhatWasNamed(const std::vector<BenchRow*>& rows) const {
  // Two rows stand for the same thing if they differ only in what is a default.
  const auto named_part = [&](const BenchRow* row) {
    const RowLabel& label = row->label;
    return std::tuple(kinds_named ? Name(label.kind) : "", label.sequences - 1,
                      blocks_named ? label.block : 0, contexts_named ? label.Where() : "");
  };
  for (BenchRow* const row : rows) {
    const auto stands_in = [&](const BenchRow* other) {
      return named_part(other) == named_part(row) && other->status() != Status::kSkip;
    };
    if (named_part(row) != decltype(named_part(row))() && std::ranges::none_of(rows, stands_in))
      row->required = true;
  }
}

}  // namespace lockstep
