// The result of `lockstep bench`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_BENCH_REPORT_H_
#define LOCKSTEP_REPORTS_BENCH_REPORT_H_

#include <set>
#include <string>
#include <vector>

#include "reports/bench_row.h"

namespace lockstep {

// What an engine says of itself.
struct EngineFacts {
  std::string command;  // Empty for lockstep's own.
  std::string name;
  std::string commit;
  std::set<std::string> can;
};

// All that decides what a row's runs are, besides its label and the model.
struct RowSizes {
  int64_t tokens = 1024;  // Replayed.
  int64_t steps = 64;     // Decoded.
};

// What bench, sweep and gate share.
struct Measurement : Provenance {
  EngineFacts engine;
  RowSizes sizes;
  std::string fingerprint;  // Of the weights.
  std::vector<std::string> notes;
  // What the verdict rests on and did not run, besides whole rows. Any leaves it undecided.
  std::vector<std::string> missing;

  Verdict VerdictWith(std::vector<Status> statuses) const;
};

struct BenchReport : Measurement {
  std::vector<BenchRow> rows;

  Verdict verdict() const;
};

nlohmann::json EngineJson(const EngineFacts& engine);
nlohmann::json MeasurementJson(std::string_view kind, const Measurement& measurement,
                               Verdict verdict);
// "lockstep on toy, avx2, 2 threads".
std::string MeasurementTitle(const Measurement& measurement);
// Speed by block size, and speed and memory by context.
std::vector<Plot> RowPlots(const std::vector<BenchRow>& rows);

nlohmann::json JsonOf(const BenchReport& report);
Document DocumentOf(const BenchReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_BENCH_REPORT_H_
