// Forwards to base/files.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_FILES_H_
#define LOCKSTEP_MODEL_FILES_H_

#include "base/files.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_FILES_H_
