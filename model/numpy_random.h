// The one use of NumPy's generator that the model depends on.
#ifndef LOCKSTEP_MODEL_NUMPY_RANDOM_H_
#define LOCKSTEP_MODEL_NUMPY_RANDOM_H_

#include <cstdint>
#include <vector>

namespace lockstep {

// numpy.random.default_rng(seed).integers(0, bound, count), for a bound above 2^32.
std::vector<int64_t> NumpyIntegers(uint32_t seed, uint64_t bound, int64_t count);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_NUMPY_RANDOM_H_
