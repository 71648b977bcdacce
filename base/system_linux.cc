#include "base/system.h"

#if defined(__linux__)

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <thread>

namespace lockstep {
namespace {

int64_t NumberAfter(std::string_view field, const std::string& path) {
  std::ifstream file(path);
  int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == field && file >> number) break;
  }
  return number;
}

class Inotify final : public FolderWatch {
 public:
  explicit Inotify(std::filesystem::path folder) : folder_(std::move(folder)), inode_(Inode()) {}
  Inotify(const Inotify&) = delete;
  Inotify& operator=(const Inotify&) = delete;
  ~Inotify() override { close(events_); }

  bool Begin() const {
    constexpr uint32_t kEvents =
        IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE;
    return inotify_add_watch(events_, folder_.c_str(), kEvents) >= 0;
  }

  std::optional<std::set<std::string>> Changes() override {
    // A forked child would take its parent's events.
    if (getpid() != owner_ || Inode() != inode_) return std::nullopt;
    std::set<std::string> names;
    std::array<char, 1 << 14> buffer;
    for (ssize_t size = 0; (size = read(events_, buffer.data(), buffer.size())) > 0;) {
      inotify_event event{};
      for (size_t at = 0; at < static_cast<size_t>(size); at += sizeof(event) + event.len) {
        std::memcpy(&event, &buffer[at], sizeof(event));
        if ((event.mask & (IN_Q_OVERFLOW | IN_IGNORED)) != 0) return std::nullopt;
        if (event.len > 0) names.emplace(&buffer[at + sizeof(event)]);
      }
    }
    return names;
  }

 private:
  ino_t Inode() const {
    struct stat status {};
    return stat(folder_.c_str(), &status) == 0 ? status.st_ino : 0;
  }

  std::filesystem::path folder_;
  ino_t inode_;
  pid_t owner_ = getpid();
  int events_ = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
};

}  // namespace

int64_t AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

std::string CpuName() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, std::string> first;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos)
      first[line.substr(0, line.find_first_of("\t:"))] = line.substr(colon + 2);
  }
  // A virtual machine often gives only the brand, and Arm gives no name at all.
  if (first.contains("model name"))
    return first["model name"] + " (family " + first["cpu family"] + ", model " + first["model"] +
           ")";
  utsname system{};
  uname(&system);
  return system.machine +
         (first.contains("CPU part")
              ? " (implementer " + first["CPU implementer"] + ", part " + first["CPU part"] + ")"
              : "");
}

const char* MemoryFolder() { return "/dev/shm"; }

std::filesystem::path ThisProgram() {
  std::error_code unknown;
  return std::filesystem::read_symlink("/proc/self/exe", unknown);
}

std::filesystem::path RunningProgram() { return fmt::format("/proc/{}/exe", getpid()); }

std::vector<std::string> ProgramArguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

char** EnvironmentEntries() { return environ; }

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

void ReturnFreedMemory() { malloc_trim(0); }

std::multimap<pid_t, pid_t> FamilyTree() {
  std::multimap<pid_t, pid_t> tree;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", gone)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::string stat;
    if (pid > 0) std::getline(std::ifstream(entry.path() / "stat"), stat, '\0');
    // After the name come a letter and the parent.
    const size_t name_end = stat.rfind(')');
    if (name_end != std::string::npos && name_end + 4 < stat.size())
      tree.emplace(std::strtol(&stat[name_end + 4], nullptr, 10), pid);
  }
  return tree;
}

bool AdoptOrphans() { return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0; }

void EndWithParent(int signal) { prctl(PR_SET_PDEATHSIG, signal); }

void EndFirstIfMemoryRunsOut() {
  const int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  [[maybe_unused]] const ssize_t written = write(score, "1000", 4);
}

int64_t OutOfMemoryKills() { return NumberAfter("oom_kill", "/proc/vmstat"); }

ProcessMemory MemoryOf(pid_t process) {
  const auto bytes = [path = fmt::format("/proc/{}/status", process)](std::string_view field) {
    return 1024 * NumberAfter(field, path);
  };
  return {bytes("RssAnon:"), std::max<int64_t>(bytes("VmHWM:") - bytes("VmRSS:"), 0)};
}

// Writing 5 there restarts the kernel's record of the peak.
bool RestartPeakOf(pid_t process) {
  return static_cast<bool>(std::ofstream(fmt::format("/proc/{}/clear_refs", process))
                           << "5" << std::flush);
}

bool OpenPipe(std::array<int, 2>& ends) { return pipe2(ends.data(), O_CLOEXEC) == 0; }

int OpenNamelessFile() { return memfd_create("lockstep", 0); }

int Preallocate(int descriptor, int64_t bytes) { return posix_fallocate(descriptor, 0, bytes); }

int64_t ModifiedNs(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

std::string TimesText(const struct stat& status) {
  return fmt::format("{}.{} {}.{}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

std::unique_ptr<FolderWatch> FolderWatch::Start(const std::filesystem::path& folder) {
  constexpr int64_t kXfs = 0x58465342, kZfs = 0x2FC12FC1;
  constexpr std::array<int64_t, 7> kLocal = {TMPFS_MAGIC,
                                             EXT4_SUPER_MAGIC,
                                             BTRFS_SUPER_MAGIC,
                                             F2FS_SUPER_MAGIC,
                                             OVERLAYFS_SUPER_MAGIC,
                                             kXfs,
                                             kZfs};
  struct statfs system {};
  if (statfs(folder.c_str(), &system) != 0 || std::ranges::count(kLocal, system.f_type) == 0)
    return nullptr;
  auto watch = std::make_unique<Inotify>(folder);
  return watch->Begin() ? std::move(watch) : nullptr;
}

}  // namespace lockstep

#endif
