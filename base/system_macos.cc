// This has been compiled, but has never run.
#include "base/system.h"

#if defined(__APPLE__)

#include <crt_externs.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <libproc.h>
#include <mach-o/dyld.h>
#include <malloc/malloc.h>
#include <sys/resource.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <thread>

namespace lockstep {

// A kernel waits for its slowest thread, so the efficiency cores are left out.
int64_t AvailableCores() {
  int cores = 0;
  size_t size = sizeof(cores);
  if (sysctlbyname("hw.perflevel0.logicalcpu", &cores, &size, nullptr, 0) == 0) return cores;
  return std::max(1U, std::thread::hardware_concurrency());
}

std::string CpuName() {
  std::array<char, 256> name{};
  size_t size = name.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0);
  return name.data();
}

const char* MemoryFolder() { return "/tmp"; }

std::filesystem::path ThisProgram() {
  std::array<char, PATH_MAX> path{};
  uint32_t size = path.size();
  _NSGetExecutablePath(path.data(), &size);
  std::error_code unknown;
  return std::filesystem::canonical(path.data(), unknown);
}

std::filesystem::path RunningProgram() { return ThisProgram(); }

std::vector<std::string> ProgramArguments() {
  return {*_NSGetArgv(), *_NSGetArgv() + *_NSGetArgc()};
}

char** EnvironmentEntries() { return *_NSGetEnviron(); }

void KeepFreedMemory() {}

void ReturnFreedMemory() { malloc_zone_pressure_relief(nullptr, 0); }

std::multimap<pid_t, pid_t> FamilyTree() {
  std::vector<pid_t> pids(std::max(proc_listallpids(nullptr, 0), 0) + 256);
  pids.resize(
      std::max(proc_listallpids(pids.data(), static_cast<int>(pids.size() * sizeof(pid_t))), 0));
  std::multimap<pid_t, pid_t> tree;
  for (const pid_t pid : pids) {
    proc_bsdshortinfo info{};
    // The 1 asks for processes that have ended and are not yet waited for, too.
    if (pid > 0 && proc_pidinfo(pid, PROC_PIDT_SHORTBSDINFO, 1, &info, sizeof(info)) > 0)
      tree.emplace(static_cast<pid_t>(info.pbsi_ppid), pid);
  }
  return tree;
}

bool AdoptOrphans() { return false; }

void EndWithParent(int /*signal*/) {}

void EndFirstIfMemoryRunsOut() {}

int64_t OutOfMemoryKills() { return 0; }

ProcessMemory MemoryOf(pid_t process) {
  rusage_info_v4 use{};
  proc_pid_rusage(process, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&use));
  const auto own = static_cast<int64_t>(use.ri_phys_footprint);
  return {own,
          std::max<int64_t>(static_cast<int64_t>(use.ri_lifetime_max_phys_footprint) - own, 0)};
}

bool RestartPeakOf(pid_t /*process*/) { return false; }

bool OpenPipe(std::array<int, 2>& ends) {
  if (pipe(ends.data()) != 0) return false;
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  return true;
}

int OpenNamelessFile() {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::tmpfile(), std::fclose);
  return file ? dup(fileno(file.get())) : -1;
}

int Preallocate(int descriptor, int64_t bytes) {
  fstore_t wanted = {F_ALLOCATEALL, F_PEOFPOSMODE, 0, bytes, 0};
  return fcntl(descriptor, F_PREALLOCATE, &wanted) == 0 ? 0 : errno;
}

int64_t ModifiedNs(const struct stat& status) {
  return status.st_mtimespec.tv_sec * 1'000'000'000 + status.st_mtimespec.tv_nsec;
}

std::string TimesText(const struct stat& status) {
  return fmt::format("{} {}.{}", ModifiedNs(status), status.st_ctimespec.tv_sec,
                     status.st_ctimespec.tv_nsec);
}

// File system events come late there, so the store lists its folder each time.
std::unique_ptr<FolderWatch> FolderWatch::Start(const std::filesystem::path& /*folder*/) {
  return nullptr;
}

}  // namespace lockstep

#endif
