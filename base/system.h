// All that differs between operating systems. system_linux.cc and system_macos.cc define it.
#ifndef LOCKSTEP_BASE_SYSTEM_H_
#define LOCKSTEP_BASE_SYSTEM_H_

#include <sys/stat.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace lockstep {

// The machine.

int64_t AvailableCores();
std::string CpuName();
// A folder whose files stay in memory or, where there is none, one for temporary files.
const char* MemoryFolder();

// This process.

std::filesystem::path ThisProgram();
// A path for it that, on Linux, still works after a build has replaced its file.
std::filesystem::path RunningProgram();
std::vector<std::string> ProgramArguments();
char** EnvironmentEntries();
// Whether the allocator keeps large blocks that are freed, and making it give back what it keeps.
void KeepFreedMemory();
void ReturnFreedMemory();

// Other processes.

// Of all processes, by parent.
std::multimap<pid_t, pid_t> FamilyTree();
// Makes this process the parent of descendants that lose theirs. False if the system cannot.
bool AdoptOrphans();
// These two are for a child that has just been forked, and do nothing on macOS.
void EndWithParent(int signal);
void EndFirstIfMemoryRunsOut();
// How many processes the kernel has killed for lack of memory, where it tells.
int64_t OutOfMemoryKills();

struct ProcessMemory {
  int64_t own_bytes = 0;     // Resident, without mapped files.
  int64_t fallen_bytes = 0;  // How far the peak is above the present.
};
ProcessMemory MemoryOf(pid_t process);
// False if the system keeps the peak from the start of the process.
bool RestartPeakOf(pid_t process);

// Files.

// Both ends close on exec. False with errno if it fails.
bool OpenPipe(std::array<int, 2>& ends);
// A file without a name, which stays open across exec. -1 with errno if it fails.
int OpenNamelessFile();
// Returns 0 or an errno.
int Preallocate(int descriptor, int64_t bytes);
// Since 1970.
int64_t ModifiedNs(const struct stat& status);
std::string TimesText(const struct stat& status);

// Tells which files of a folder anyone has added, changed or removed.
class FolderWatch {
 public:
  // Null where the system cannot tell them all, as on a network file system.
  static std::unique_ptr<FolderWatch> Start(const std::filesystem::path& folder);
  virtual ~FolderWatch() = default;

  // The names since the last call. Nothing if it has lost track, and it is then of no more use.
  virtual std::optional<std::set<std::string>> Changes() = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_SYSTEM_H_
