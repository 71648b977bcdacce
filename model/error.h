// Forwards to base/error.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_ERROR_H_
#define LOCKSTEP_MODEL_ERROR_H_

#include "base/error.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_ERROR_H_
