// Forwards to base/stopwatch.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_STOPWATCH_H_
#define LOCKSTEP_MODEL_STOPWATCH_H_

#include "base/stopwatch.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_STOPWATCH_H_
