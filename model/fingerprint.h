// What tells one checkpoint from another of the same shape.
#ifndef LOCKSTEP_MODEL_FINGERPRINT_H_
#define LOCKSTEP_MODEL_FINGERPRINT_H_

#include "base/digest.h"
#include "model/checkpoint.h"

namespace lockstep {

// A digest of all that decides a logit: the configuration, the token classes and every byte of
// every weight. It does not depend on how the weights are cut into files. Stored snapshots and
// goldens carry it, so its definition is part of their formats.
//
// A checkpoint above `remember_above_bytes` is read once, and its fingerprint is remembered under
// `cache` for as long as its files stay untouched. An empty or unwritable `cache` costs only time.
Digest Fingerprint(const Checkpoint& checkpoint, const Path& cache,
                   int64_t remember_above_bytes = int64_t{64} << 20);

// Likewise of the draft head alone, and all zeros without one. Stored context rows carry it.
Digest DraftFingerprint(const Checkpoint& checkpoint, const Path& cache,
                        int64_t remember_above_bytes = int64_t{64} << 20);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_FINGERPRINT_H_
