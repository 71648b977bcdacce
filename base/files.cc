#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/janitor.h"
#include "base/system.h"

namespace lockstep {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void WriteAll(Bytes bytes, std::FILE* file, const Path& path) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file) != 1) {
    RefuseWithErrno(path, "write");
  }
}

std::string FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t i) {
    return static_cast<uint8_t>(bytes[i + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[i + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    int32_t point = unit(i);
    if ((point & 0xFC00) == 0xD800 && i + 3 < bytes.size() && (unit(i + 2) & 0xFC00) == 0xDC00) {
      i += 2;
      point = 0x10000 + ((point & 0x3FF) << 10) + (unit(i) & 0x3FF);
    }
    std::array<uint8_t, 4> encoded{};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(point, encoded.data()));
  }
  if (bytes.size() % 2 != 0) text += "\xEF\xBF\xBD";
  return text;
}

}  // namespace

bool IsShortage(int error) {
  return error == ENOSPC || error == EDQUOT || error == EFBIG || error == ENOMEM ||
         error == EMFILE || error == ENFILE;
}

void RefuseWithErrno(const Path& path, std::string_view action) {
  const int error = errno;
  const std::string message = fmt::format("{}: cannot {}: {}", path.string(), action,
                                          std::generic_category().message(error));
  if (IsShortage(error)) throw ResourceError(message);
  throw SystemError(message);
}

MappedFile::MappedFile(Path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) RefuseWithErrno(path_, "open");
  const File closer(fdopen(descriptor, "rb"), std::fclose);
  struct stat status {};
  if (fstat(descriptor, &status) != 0) RefuseWithErrno(path_, "read");
  if (!S_ISREG(status.st_mode)) Refuse("{}: not a regular file", path_.string());
  size_ = status.st_size;
  identity_ = fmt::format("{} {} {} {}", status.st_dev, status.st_ino, size_, TimesText(status));
  if (size_ == 0) return;
  void* const address = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) RefuseWithErrno(path_, "map");  // NOLINT(performance-no-int-to-ptr)
  data_.reset(static_cast<uint8_t*>(address), [size = size_](uint8_t* p) { munmap(p, size); });
}

bool FileStartsWith(const Path& path, std::string_view start) {
  std::error_code absent;
  if (!is_regular_file(path, absent)) return false;
  const MappedFile file(path);
  return file.bytes().size() >= start.size() &&
         std::ranges::equal(file.bytes().first(start.size()), BytesOf(start));
}

std::string ReadFile(const Path& path, int64_t limit_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) RefuseWithErrno(path, "open");
  std::error_code unsized;
  const uintmax_t size = std::filesystem::file_size(path, unsized);
  bool too_large = !unsized && std::cmp_greater(size, limit_bytes);
  std::string content;
  std::array<char, 1 << 16> piece{};
  while (!too_large && std::feof(file.get()) == 0) {
    content.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) RefuseWithErrno(path, "read");
    too_large = std::ssize(content) > limit_bytes;
  }
  if (too_large) Refuse("{}: larger than the limit of {} MiB", path.string(), limit_bytes >> 20);
  return content;
}

std::string DecodeText(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) bytes = FromUtf16(bytes, big_endian);
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

NewFile::NewFile(Path path, Readers readers) : path_(std::move(path)), file_(nullptr, std::fclose) {
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(path_, error);
  if (error) Refuse("{}: cannot write: {}", path_.string(), error.message());
  // The rename would put a file in the place of a device or a pipe.
  if (exists(target_, error) && !is_regular_file(target_, error)) {
    Refuse("{}: cannot write: not a regular file", path_.string());
  }
  for (int attempt = 0; !file_; ++attempt) {
    draft_ = target_.parent_path() / fmt::format(".lockstep-{}-{}.part", getpid(), attempt);
    const int descriptor = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                readers == Readers::kOwner ? 0600 : 0666);
    if (descriptor >= 0) file_.reset(fdopen(descriptor, "wb"));
    if (!file_ && errno != EEXIST) RefuseWithErrno(path_, "write");
  }
}

NewFile::~NewFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void NewFile::Write(Bytes bytes) { WriteAll(bytes, file_.get(), path_); }

void NewFile::WriteSparse(Bytes bytes) {
  static constexpr std::array<uint8_t, 4096> kZeros{};
  off_t hole = 0;
  const auto skip_hole = [&] {
    if (hole > 0 && fseeko(file_.get(), std::exchange(hole, 0), SEEK_CUR) != 0)
      RefuseWithErrno(path_, "write");
  };
  for (size_t offset = ftello(file_.get()); !bytes.empty();) {
    const Bytes page = bytes.first(std::min(bytes.size(), kZeros.size() - offset % kZeros.size()));
    if (std::memcmp(page.data(), kZeros.data(), page.size()) == 0) {
      hole += std::ssize(page);
    } else {
      skip_hole();
      Write(page);
    }
    offset += page.size();
    bytes = bytes.subspan(page.size());
  }
  skip_hole();
}

void NewFile::Commit() {
  // The file may end in a hole.
  if (std::fflush(file_.get()) != 0 || ftruncate(fileno(file_.get()), ftello(file_.get())) != 0)
    RefuseWithErrno(path_, "write");
  if (std::fclose(file_.release()) != 0 || std::rename(draft_.c_str(), target_.c_str()) != 0) {
    RefuseWithErrno(path_, "write");
  }
  draft_.clear();
}

void WriteFile(const Path& path, std::string_view content) {
  NewFile file(path);
  file.Write(BytesOf(content));
  file.Commit();
}

OverwrittenFile::OverwrittenFile(Path path) : path_(std::move(path)), file_(nullptr, std::fclose) {
  const int descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) RefuseWithErrno(path_, "write");
  file_.reset(fdopen(descriptor, "wb"));
  if (!file_) RefuseWithErrno(path_, "write");
}

void OverwrittenFile::Write(std::initializer_list<Bytes> parts) {
  int64_t size = 0;
  for (const Bytes part : parts) {
    WriteAll(part, file_.get(), path_);
    size += std::ssize(part);
  }
  const int descriptor = fileno(file_.get());
  if (std::fflush(file_.get()) != 0 ||
      (lseek(descriptor, 0, SEEK_END) > size && ftruncate(descriptor, size) != 0)) {
    RefuseWithErrno(path_, "write");
  }
}

void MakeFolder(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  errno = error.value();
  if (error) RefuseWithErrno(path, "make this folder");
}

void MakeOnce(const Path& folder, const std::function<void(const Path&)>& fill) {
  std::error_code error;
  if (exists(folder, error)) return;
  const ScratchFolder draft = [&] {
    try {
      MakeFolder(folder.parent_path());
      return ScratchFolder(folder.parent_path());
    } catch (const ResourceError&) {
      throw;
    } catch (const InputError& cause) {
      Refuse("{}; set DSV41_CACHE_DIR to a folder that you can write to", cause.what());
    }
  }();
  fill(draft.path());
  // Another process may have got there first, with the same bytes.
  std::filesystem::rename(draft.path(), folder, error);
  if (error && !exists(folder)) Refuse("{}: cannot write: {}", folder.string(), error.message());
}

bool HasRoom(const Path& folder, int64_t bytes) {
  std::string name = folder / "room-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return !IsShortage(errno);
  unlink(name.c_str());
  const int error = Preallocate(descriptor, bytes);
  close(descriptor);
  return !IsShortage(error);
}

Path TemporaryFolder() {
  std::error_code error;
  Path path = std::filesystem::temp_directory_path(error);
  if (error) Refuse("TMPDIR: not a folder for temporary files: {}", error.message());
  return path;
}

ScratchFolder::ScratchFolder(const Path& parent) {
  std::string name = std::filesystem::absolute(parent / "lockstep-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) RefuseWithErrno(parent, "write");
  path_ = name;
  Janitor::Add(path_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  Janitor::Forget(path_);
}

}  // namespace lockstep
