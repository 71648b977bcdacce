// Removes scratch folders when a program ends without running its destructors.
#ifndef LOCKSTEP_BASE_JANITOR_H_
#define LOCKSTEP_BASE_JANITOR_H_

#include <filesystem>

namespace lockstep {

// While one lives, a small child process knows every ScratchFolder. A fatal signal waits for it to
// remove them, and after SIGKILL it does so by itself. Signal handlers need global state, so there
// may be only one. Make it before any thread starts.
class Janitor {
 public:
  Janitor();
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor();

  // Without a janitor these do nothing.
  static void Add(const std::filesystem::path& folder);
  static void Forget(const std::filesystem::path& folder);
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_JANITOR_H_
