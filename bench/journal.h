// The samples of a sweep so far, so that it can go on after an interruption.
#ifndef LOCKSTEP_BENCH_JOURNAL_H_
#define LOCKSTEP_BENCH_JOURNAL_H_

#include <cstdio>
#include <memory>

#include "base/files.h"
#include "reports/sweep_report.h"

namespace lockstep {

// A line of JSON for each sample. The file is named by what is being swept, so another sweep in the
// same folder neither takes its samples nor destroys them.
class Journal {
 public:
  // Puts the samples that are there into `settings`. A line that is torn or foreign ends them.
  Journal(const Path& folder, const std::string& identity, std::vector<Setting>& settings);

  const Path& path() const { return path_; }
  size_t recovered() const { return recovered_; }

  void Add(size_t setting, size_t row, const Sample& sample);

 private:
  Path path_;
  size_t recovered_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_JOURNAL_H_
