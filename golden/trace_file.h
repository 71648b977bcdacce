// Traces as HDF5 files.
#ifndef LOCKSTEP_GOLDEN_TRACE_FILE_H_
#define LOCKSTEP_GOLDEN_TRACE_FILE_H_

#include "base/files.h"
#include "golden/trace.h"

namespace lockstep {

// A trace is held in memory whole.
inline constexpr int64_t kMaxTraceBytes = int64_t{8} << 30;

// Takes the numeric datasets, converted to 32 bits, and the root's text attributes. A folder is
// read as .npy files.
Trace ReadTrace(const Path& path);

// The file appears whole or not at all.
void WriteTrace(const Trace& trace, const Path& path);

}  // namespace lockstep

#endif  // LOCKSTEP_GOLDEN_TRACE_FILE_H_
