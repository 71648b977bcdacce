#include "bench/folder.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "engine/store/entry.h"

namespace lockstep {
namespace {

constexpr const char* kBenchLock = "bench.lock";

void ClearAbandoned(const Path& parent) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(parent, ignored)) {
    struct stat facts {};
    if (!entry.path().filename().string().starts_with("lockstep-") ||
        lstat(entry.path().c_str(), &facts) != 0 || !S_ISDIR(facts.st_mode) ||
        facts.st_uid != geteuid())
      continue;
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock(
        std::fopen((entry.path() / kBenchLock).c_str(), "re"), std::fclose);
    if (lock && flock(fileno(lock.get()), LOCK_EX | LOCK_NB) == 0)
      remove_all(entry.path(), ignored);
  }
}

Path RoomyFolder(const Config& config, const BenchOptions& options) {
  const Path usual = options.knobs.prefix_cache_dir;
  for (const Path& parent : {usual, TemporaryFolder()}) ClearAbandoned(parent);
  int64_t bytes = 64 << 20;
  for (const Context& context : options.contexts)
    bytes += 7 * StateBytes(config, std::min(context.tokens, config.max_context));
  // Its anchors' rings.
  if (std::ranges::count(options.kinds, RowKind::kAgent) > 0)
    bytes += 100 * StateBytes(config, std::min(kPageTokens, config.max_context));
  std::error_code missing;
  const auto space = std::filesystem::space(usual, missing);
  return !missing && std::cmp_greater(space.available, bytes) ? usual : TemporaryFolder();
}

}  // namespace

BenchFolder::BenchFolder(const Config& config, const BenchOptions& options)
    : folder_(RoomyFolder(config, options)),
      lock_(std::fopen((path() / "lock").c_str(), "we"), std::fclose) {
  if (!lock_) RefuseWithErrno(path(), "write");
  // It gets its name only once it is held.
  if (flock(fileno(lock_.get()), LOCK_EX) == 0) rename(path() / "lock", path() / kBenchLock);
}

}  // namespace lockstep
