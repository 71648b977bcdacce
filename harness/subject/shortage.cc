#include "harness/subject/shortage.h"

#include <algorithm>
#include <initializer_list>

#include "base/units.h"

namespace lockstep {
namespace {

bool HasAnyOf(const std::string& message, std::initializer_list<const char*> phrases) {
  const std::string text = Lowercase(message);
  return std::ranges::any_of(
      phrases, [&](const char* phrase) { return text.find(phrase) != std::string::npos; });
}

}  // namespace

bool TellsOfMemory(const std::string& message) {
  return HasAnyOf(message, {"out of memory", "memoryerror", "bad_alloc", "cannot allocate"});
}

bool TellsOfFullDisk(const std::string& message) {
  return HasAnyOf(message, {"no space left on device", "disk quota exceeded", "file too large"});
}

std::string ShortageText(const ResourceError& error) {
  // The paths of scratch files differ from case to case, and would make one cause look like many.
  const std::string cause = error.what();
  if (!TellsOfFullDisk(cause)) return cause;
  return "there is no room for temporary files (no space left on device, or a limit on their "
         "size); free some, or set TMPDIR";
}

}  // namespace lockstep
