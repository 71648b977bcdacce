// Forwards to base/units.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_UNITS_H_
#define LOCKSTEP_MODEL_UNITS_H_

#include "base/units.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_UNITS_H_
