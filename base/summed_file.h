// Files that end in a digest of all that comes before it.
#ifndef LOCKSTEP_BASE_SUMMED_FILE_H_
#define LOCKSTEP_BASE_SUMMED_FILE_H_

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"

namespace lockstep {

// The file appears only at Commit().
class SummedFile {
 public:
  explicit SummedFile(const Path& path, Readers readers = Readers::kAny) : file_(path, readers) {}

  void Write(Bytes bytes) {
    hasher_.Add(bytes);
    file_.Write(bytes);
    bytes_ += std::ssize(bytes);
  }

  // Returns the file's size.
  int64_t Commit() {
    Write(hasher_.Finish());
    file_.Commit();
    return bytes_;
  }

 private:
  NewFile file_;
  Hasher hasher_;
  int64_t bytes_ = 0;
};

inline bool SumHolds(Bytes file) {
  if (file.size() < sizeof(Digest)) return false;
  const Digest sum = Hasher().Add(file.first(file.size() - sizeof(Digest))).Finish();
  return std::ranges::equal(sum, file.last(sizeof(Digest)));
}

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_SUMMED_FILE_H_
