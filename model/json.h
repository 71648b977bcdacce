// Forwards to base/json.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_JSON_H_
#define LOCKSTEP_MODEL_JSON_H_

#include "base/json.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_JSON_H_
