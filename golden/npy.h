// NumPy's .npy format, in which the protocol carries logits.
#ifndef LOCKSTEP_GOLDEN_NPY_H_
#define LOCKSTEP_GOLDEN_NPY_H_

#include <span>

#include "model/files.h"

namespace lockstep {

// Writes float32 rows of `columns` values.
void WriteNpy(std::span<const float> values, int64_t columns, OverwrittenFile& file);

}  // namespace lockstep

#endif  // LOCKSTEP_GOLDEN_NPY_H_
