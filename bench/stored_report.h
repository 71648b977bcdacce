// A report of bench or gate that a later gate holds its candidate to.
#ifndef LOCKSTEP_BENCH_STORED_REPORT_H_
#define LOCKSTEP_BENCH_STORED_REPORT_H_

#include <map>
#include <string>
#include <vector>

#include "base/digest.h"
#include "bench/options.h"
#include "reports/gate_report.h"

namespace lockstep {

inline constexpr int64_t kMaxStoredReportBytes = int64_t{64} << 20;

class StoredReport {
 public:
  // Throws an InputError unless it is such a report, with a row that was right and none that was
  // wrong.
  explicit StoredReport(const Path& path);

  const std::string& model() const { return model_; }
  const std::string& revision() const { return revision_; }
  // Makes the options give the same runs.
  void Adopt(BenchOptions& options) const;
  // Throws an InputError unless its runs were of these weights, with these sizes and this seed.
  void DemandSame(const Digest& fingerprint, Revision revision, const BenchOptions& options) const;

  // A case for the row's digest, one for its bytes and one for its work, as far as they are stored.
  std::vector<ExactCase> Compare(const BenchRow& row) const;
  // Whether every row has all three.
  bool IsComplete() const;
  // The knobs that could explain a difference. Empty if there are none.
  std::string OtherKnobs(const std::map<std::string, std::string>& knobs) const;

 private:
  struct Row {
    RowLabel label;
    std::string digest;
    Counts bytes, work;
  };

  std::string path_, model_, revision_, fingerprint_;
  RowSizes sizes_;
  uint64_t seed_ = 0;
  std::map<std::string, std::string> knobs_;
  std::map<std::string, Row> rows_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_STORED_REPORT_H_
