#include "reports/agent_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/units.h"

namespace lockstep {
namespace {

double ShareOf(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

Json StoreJson(int64_t bytes) { return bytes < 0 ? Json() : Json(bytes); }

}  // namespace

AgentSummary SummaryOfAgent(const BenchRow& row) {
  const Sample& first = row.samples.front();
  AgentSummary agent{first.turns};
  for (size_t i = 0; i < agent.turns.size(); ++i) {
    std::vector<double> times(row.samples.size());
    std::ranges::transform(row.samples, times.begin(),
                           [i](const Sample& sample) { return sample.turns[i].seconds; });
    agent.turns[i].seconds = MedianInterval(times, 0).median;
    agent.slowest_seconds = std::max(agent.slowest_seconds, agent.turns[i].seconds);
    agent.store_bytes = std::max(agent.store_bytes, agent.turns[i].store_bytes);
  }
  const int64_t tokens = first.reused + first.computed;
  agent.hit_rate = ShareOf(first.reused, tokens);
  agent.best_hit_rate = ShareOf(tokens - first.RatedTokens(), tokens);
  return agent;
}

Json AgentJson(const BenchRow& row) {
  const AgentSummary agent = SummaryOfAgent(row);
  Json json = {{"hit_rate", agent.hit_rate},
               {"best_hit_rate", agent.best_hit_rate},
               {"store_bytes", StoreJson(agent.store_bytes)}};
  for (const TurnSample& turn : agent.turns) {
    json["turns"].push_back({{"kind", turn.kind},
                             {"tokens", turn.tokens},
                             {"unseen", turn.unseen},
                             {"reused", turn.reused},
                             {"hit_rate", ShareOf(turn.reused, turn.tokens)},
                             {"first_token_seconds", turn.seconds},
                             {"store_bytes", StoreJson(turn.store_bytes)}});
  }
  return json;
}

std::string ShareText(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string StoreText(int64_t bytes) { return bytes < 0 ? "?" : Figure(ShareOf(bytes, 1 << 20)); }

void ShowTurns(const std::vector<BenchRow>& rows, const std::string& whose, Document& document) {
  Plot waits{"An agent's time to the first token" + whose, "turn", "ms", false};
  Plot stores{"An agent's store" + whose, "turn", "MiB", false};
  for (const BenchRow& row : rows) {
    if (row.label.kind != RowKind::kAgent || !row.right()) continue;
    const AgentSummary agent = SummaryOfAgent(row);
    Table table{
        fmt::format("The agent at {}{}: {} of its tokens were reused, of {} that could be",
                    row.label.Where(), whose, ShareText(agent.hit_rate),
                    ShareText(agent.best_hit_rate)),
        {"turn", "", "prompt", "unseen", "reused", "hit rate", "first token ms", "store MiB"}};
    for (const TurnSample& turn : agent.turns) {
      const size_t number = table.rows.size() + 1;
      table.rows.push_back({std::to_string(number), turn.kind, WithCommas(turn.tokens),
                            WithCommas(turn.unseen), WithCommas(turn.reused),
                            ShareText(ShareOf(turn.reused, turn.tokens)),
                            Figure(1e3 * turn.seconds), StoreText(turn.store_bytes)});
      const auto x = static_cast<double>(number);
      waits.Add(row.label.Where(), {x, 1e3 * turn.seconds, 0, 0, turn.kind});
      if (turn.store_bytes >= 0)
        stores.Add(row.label.Where(), {x, ShareOf(turn.store_bytes, 1 << 20), 0, 0, turn.kind});
    }
    document.tables.push_back(table);
  }
  for (const Plot& plot : {waits, stores}) {
    if (!plot.series.empty()) document.plots.push_back(plot);
  }
}

}  // namespace lockstep
