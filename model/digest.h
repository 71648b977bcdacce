// Forwards to base/digest.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_DIGEST_H_
#define LOCKSTEP_MODEL_DIGEST_H_

#include "base/digest.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_DIGEST_H_
