// Reading and writing files. Every failure is an InputError that names the file.
#ifndef LOCKSTEP_BASE_FILES_H_
#define LOCKSTEP_BASE_FILES_H_

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

using Path = std::filesystem::path;
using Bytes = std::span<const uint8_t>;

template <typename Range>
Bytes BytesOf(const Range& range) {
  return {reinterpret_cast<const uint8_t*>(std::data(range)),
          std::size(range) * sizeof(*std::data(range))};
}

template <typename Range>
std::span<uint8_t> WritableBytesOf(Range& range) {
  return {reinterpret_cast<uint8_t*>(std::data(range)),
          std::size(range) * sizeof(*std::data(range))};
}

// Whether an errno means that disk space, memory or file handles ran out.
bool IsShortage(int error);

// Throws "<path>: cannot <action>: <what errno says>", as a ResourceError if that is a shortage.
[[noreturn]] void RefuseWithErrno(const Path& path, std::string_view action);

// A regular file mapped read-only. Pages are read when they are touched.
class MappedFile {
 public:
  explicit MappedFile(Path path);

  const Path& path() const { return path_; }
  Bytes bytes() const { return {data_.get(), size_}; }
  // Device, inode, size and times as they were on opening: changes whenever the content does.
  const std::string& identity() const { return identity_; }

 private:
  Path path_;
  size_t size_ = 0;
  std::string identity_;
  std::shared_ptr<const uint8_t> data_;
};

// False for anything but a regular file.
bool FileStartsWith(const Path& path, std::string_view start);

// All of a file or pipe of at most `limit_bytes`.
std::string ReadFile(const Path& path, int64_t limit_bytes);

// UTF-8 without a byte-order mark, from UTF-8 or from UTF-16 that starts with one.
std::string DecodeText(std::string bytes);

enum class Readers { kAny, kOwner };

// A file that appears whole or not at all: it is written beside `path`, and Commit() renames it.
class NewFile {
 public:
  // Whether this is the name of one that is not yet committed.
  static bool IsDraft(std::string_view name) {
    return name.starts_with(".lockstep-") && name.ends_with(".part");
  }

  explicit NewFile(Path path, Readers readers = Readers::kAny);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void Write(Bytes bytes);
  // Likewise, but whole pages of zeros become holes, which take no disk space.
  void WriteSparse(Bytes bytes);
  void Commit();

 private:
  Path path_;
  Path target_;  // `path_` with links followed.
  Path draft_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

void WriteFile(const Path& path, std::string_view content);
// Finds out before long work that its result could not be written.
inline void DemandWritable(const Path& path) { const NewFile never_committed(path); }
void MakeFolder(const Path& path);

// Unless the folder exists, has `fill` write its content. It appears whole or not at all.
void MakeOnce(const Path& folder, const std::function<void(const Path&)>& fill);

// A file that is written in place. Replacing or emptying one makes ext4 flush it, which takes
// longer than a decode step.
class OverwrittenFile {
 public:
  explicit OverwrittenFile(Path path);

  // Makes these the file's whole content. Call it once.
  void Write(std::initializer_list<Bytes> parts);

 private:
  Path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// Whether a file of this size could be written there now, within any quota or limit.
bool HasRoom(const Path& folder, int64_t bytes);

// $TMPDIR, or /tmp.
Path TemporaryFolder();

// A new private folder inside `parent`, removed with its content at the end of its life.
class ScratchFolder {
 public:
  explicit ScratchFolder(const Path& parent = TemporaryFolder());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_FILES_H_
