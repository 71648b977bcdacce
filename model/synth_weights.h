// Random weights whose magnitudes make every mechanism of the model matter.
#ifndef LOCKSTEP_MODEL_SYNTH_WEIGHTS_H_
#define LOCKSTEP_MODEL_SYNTH_WEIGHTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "model/matrix.h"

namespace lockstep {

// The stored values of the tensor `name`, then its scales. `shape` gives format and sizes.
std::vector<uint8_t> SyntheticWeight(const std::string& name, const Matrix& shape, uint64_t seed);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SYNTH_WEIGHTS_H_
