// Forwards to base/summed_file.h, for programs that include it by this path.
#ifndef LOCKSTEP_MODEL_SUMMED_FILE_H_
#define LOCKSTEP_MODEL_SUMMED_FILE_H_

#include "base/summed_file.h"  // IWYU pragma: export

#endif  // LOCKSTEP_MODEL_SUMMED_FILE_H_
