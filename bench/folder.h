// Where a benchmark keeps its stores and snapshots.
#ifndef LOCKSTEP_BENCH_FOLDER_H_
#define LOCKSTEP_BENCH_FOLDER_H_

#include <cstdio>
#include <memory>

#include "bench/options.h"

namespace lockstep {

// It lies where the engine's store would, unless the states do not fit there. That is memory by
// default, so the folders of runs that were killed are cleared away first.
class BenchFolder {
 public:
  BenchFolder(const Config& config, const BenchOptions& options);

  const Path& path() const { return folder_.path(); }

 private:
  ScratchFolder folder_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_FOLDER_H_
