// What the row `agent` adds to the reports of bench and sweep: its turns.
#ifndef LOCKSTEP_REPORTS_AGENT_REPORT_H_
#define LOCKSTEP_REPORTS_AGENT_REPORT_H_

#include <string>
#include <vector>

#include "reports/bench_row.h"

namespace lockstep {

struct AgentSummary {
  std::vector<TurnSample> turns;  // As in the first run, with the median times of all runs.
  double hit_rate = 0;            // Of all tokens of all prompts, the share that was reused.
  double best_hit_rate = 0;       // The share that had been seen.
  double slowest_seconds = 0;
  int64_t store_bytes = -1;  // The most.
};

// These two need a row that is right.
AgentSummary SummaryOfAgent(const BenchRow& row);
nlohmann::json AgentJson(const BenchRow& row);

// "87.5%".
std::string ShareText(double share);
// In mebibytes, or "?".
std::string StoreText(int64_t bytes);
// Adds a table and plots for each agent among the rows. `whose` ends their titles.
void ShowTurns(const std::vector<BenchRow>& rows, const std::string& whose, Document& document);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_AGENT_REPORT_H_
