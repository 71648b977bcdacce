#include "engine/store/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"

namespace lockstep {
namespace {

constexpr int64_t kMostBytesByDefault = int64_t{4} << 30;

using OpenFolder = std::unique_ptr<DIR, int (*)(DIR*)>;

OpenFolder Open(const Path& path) {
  OpenFolder folder(opendir(path.c_str()), closedir);
  if (!folder) RefuseWithErrno(path, "open");
  return folder;
}

void MakePrivateFolder(const Path& path) {
  if (mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return;
  if (errno == ENOENT && path.has_relative_path()) {
    MakePrivateFolder(path.parent_path());
    if (mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return;
  }
  RefuseWithErrno(path, "make this folder");
}

}  // namespace

int64_t Listing::bytes() const {
  int64_t total = 0;
  for (const auto& [name, facts] : entries) total += facts.bytes;
  return total;
}

Listing::Range Listing::Children(const Digest& key) const {
  Digest last{};
  last.fill(0xFF);
  return {entries.lower_bound({key, {}, 0, EntryKind::kPage}),
          entries.upper_bound({key, last, kMaxContext + 1, EntryKind::kPage})};
}

std::vector<EntryName> Listing::AnchorsAlong(const Chain& chain, int64_t page, int64_t most) const {
  std::vector<EntryName> anchors;
  int64_t seen = 0;
  for (const auto& [name, facts] : Children(chain.ParentAt(page))) {
    if (++seen > kPageTokens / 8) break;
    if (name.kind == EntryKind::kAnchor && name.end <= most && name.start() == page * kPageTokens &&
        name == chain.NameOf(name.kind, name.end))
      anchors.push_back(name);
  }
  if (seen <= kPageTokens / 8) return anchors;
  // With so many, it is quicker to try each position.
  anchors.clear();
  for (int64_t end = std::max<int64_t>(page * kPageTokens, 1);
       end <= std::min(most, (page + 1) * kPageTokens - 1); ++end) {
    const EntryName name = chain.NameOf(EntryKind::kAnchor, end);
    if (entries.contains(name)) anchors.push_back(name);
  }
  return anchors;
}

Path StoreFolder::PathFor(const Knobs& knobs) {
  const std::string own = fmt::format("lockstep-store-{}", geteuid());
  Path given =
      std::filesystem::absolute(knobs.prefix_cache_dir.empty() ? "." : knobs.prefix_cache_dir)
          .lexically_normal();
  if (!given.has_filename()) given = given.parent_path();
  return given.filename() == own ? given : given / own;
}

StoreFolder::StoreFolder(Path path, const Knobs& knobs) : path_(std::move(path)) {
  MakePrivateFolder(path_);
  struct stat status {};
  if (lstat(path_.c_str(), &status) != 0) RefuseWithErrno(path_, "open");
  // Under /dev/shm anyone could have put something there first.
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    Refuse("{}: a store must be a folder of this user's own, and not a link", path_.string());
  }
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 && chmod(path_.c_str(), S_IRWXU) != 0) {
    RefuseWithErrno(path_, "make it private");
  }
  if (knobs.prefix_cache_gb) {
    budget_bytes_ = std::llround(std::ldexp(*knobs.prefix_cache_gb, 30));
    return;
  }
  std::error_code unknown;
  const uintmax_t capacity = std::filesystem::space(path_, unknown).capacity;
  // A tmpfs without a limit says 0.
  budget_bytes_ =
      capacity == 0 ? kMostBytesByDefault
                    : static_cast<int64_t>(std::min<uintmax_t>(capacity / 2, kMostBytesByDefault));
}

Listing StoreFolder::List() const {
  Listing listing;
  const OpenFolder folder = Open(path_);
  while (const dirent* const file = readdir(folder.get())) {
    const std::string file_name = file->d_name;
    const std::optional<EntryFacts> facts = FactsOf(file_name);
    if (file_name == "." || file_name == ".." || !facts) continue;
    if (const std::optional<EntryName> name = EntryName::Parse(file_name)) {
      listing.entries[*name] = *facts;
    } else {
      (NewFile::IsDraft(file_name) ? listing.drafts : listing.others).push_back(path_ / file_name);
    }
  }
  return listing;
}

bool StoreFolder::HasMoreFilesThan(size_t count) const {
  const OpenFolder folder = Open(path_);
  size_t seen = 0;
  while (seen <= count && readdir(folder.get()) != nullptr) ++seen;
  return seen > count;
}

std::optional<EntryFacts> StoreFolder::FactsOf(const std::string& file_name) const {
  struct stat status {};
  if (lstat((path_.native() + '/' + file_name).c_str(), &status) != 0) return std::nullopt;
  return EntryFacts{status.st_size, ModifiedNs(status)};
}

StoreFolder::Lock StoreFolder::TakeLock(double wait_seconds) const {
  OpenFolder folder = Open(path_);
  const Stopwatch stopwatch;
  while (flock(dirfd(folder.get()), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) RefuseWithErrno(path_, "lock");
    if (stopwatch.seconds() >= wait_seconds)
      throw StoreBusy(path_.string() + ": another process keeps it locked");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return folder;
}

void StoreFolder::MarkUsed(const EntryName& name) const {
  // The file system's own clock is too coarse to order one request's entries.
  std::error_code evicted;
  last_write_time(path_ / name.FileName(), std::chrono::file_clock::now(), evicted);
}

void StoreFolder::Remove(const EntryName& name) const {
  std::error_code error;
  remove(path_ / name.FileName(), error);
  if (error) Refuse("{}: cannot remove: {}", (path_ / name.FileName()).string(), error.message());
}

}  // namespace lockstep
