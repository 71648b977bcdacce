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
  std::string text = Lowercase(message);
  // An access "out of memory bounds" is a bug.
  for (const std::string_view bug : {"out of memory bound", "out of memory range"}) {
    for (size_t at = text.find(bug); at != std::string::npos; at = text.find(bug, at))
      text.erase(at, bug.size());
  }
  const bool rust = HasAnyOf(text, {"memory allocation of "}) && HasAnyOf(text, {" bytes failed"});
  return rust ||
         HasAnyOf(text, {"out of memory", "out_of_memory", "memoryerror", "bad_alloc",
                         "cannot allocate", "can't allocate memory", "not enough memory",
                         "_status_alloc_failed", "cudaerrormemoryallocation", "[metal::malloc]"});
}

bool TellsOfFullDisk(const std::string& message) {
  return HasAnyOf(message, {"no space left on device", "disk quota exceeded", "file too large"});
}

std::string ShortageText(const ResourceError& error) {
  // The paths of scratch files differ from case to case, and would make one cause look like many.
  std::string cause = error.what();
  if (!TellsOfFullDisk(cause)) return cause;
  return "there is no room for temporary files (no space left on device, or a limit on their "
         "size); free some, or set TMPDIR";
}

}  // namespace lockstep
