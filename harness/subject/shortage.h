// Tells a lack of memory or disk space, which decides nothing, from a failure of the engine.
#ifndef LOCKSTEP_HARNESS_SUBJECT_SHORTAGE_H_
#define LOCKSTEP_HARNESS_SUBJECT_SHORTAGE_H_

#include <string>

#include "base/error.h"

namespace lockstep {

class OutOfMemory : public ResourceError {
 public:
  using ResourceError::ResourceError;
};

// Whether an error message has the words that the usual runtimes have for it.
bool TellsOfMemory(const std::string& message);
bool TellsOfFullDisk(const std::string& message);

// The cause, and what would help.
std::string ShortageText(const ResourceError& error);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_SUBJECT_SHORTAGE_H_
