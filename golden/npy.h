// NumPy's .npy format, in which the protocol carries logits.
#ifndef LOCKSTEP_GOLDEN_NPY_H_
#define LOCKSTEP_GOLDEN_NPY_H_

#include <span>

#include "base/files.h"
#include "golden/trace.h"

namespace lockstep {

// Floats of 16 to 64 bits, bfloat16 too, or integers of 8 to 64, in either order of axes. All
// become 32 bits.
Dataset ReadNpy(const Path& path);

// Each .npy file below the folder is a dataset. Dots in its name count as slashes.
Trace ReadNpyFolder(const Path& folder);

// Writes float32 rows of `columns` values.
void WriteNpy(std::span<const float> values, int64_t columns, OverwrittenFile& file);

}  // namespace lockstep

#endif  // LOCKSTEP_GOLDEN_NPY_H_
