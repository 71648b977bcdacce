// The snapshot file. docs/formats.md gives it byte by byte.
#ifndef LOCKSTEP_ENGINE_SNAPSHOT_H_
#define LOCKSTEP_ENGINE_SNAPSHOT_H_

#include <vector>

#include "base/digest.h"
#include "base/summed_file.h"
#include "model/revision.h"
#include "model/state.h"

namespace lockstep {

inline constexpr size_t kSnapshotHeaderBytes = 48;

// What a state is valid for, besides the arithmetic version.
struct SnapshotOwner {
  Digest fingerprint;
  Revision revision;

  bool operator==(const SnapshotOwner&) const = default;
};

// Is given the bytes of the state's pieces, in order, cut anywhere.
class SnapshotWriter : public SummedFile {
 public:
  SnapshotWriter(const Path& path, const SnapshotOwner& owner, int64_t position);
};

// Whether this is a file that starts as a snapshot does, of any version.
bool LooksLikeSnapshot(const Path& path);

// Opening checks all of the file, and throws an InputError unless it is whole and `owner`'s.
class SnapshotReader {
 public:
  SnapshotReader(const Path& path, const SnapshotOwner& owner, const Config& config);

  int64_t position() const { return position_; }
  // Valid as long as the reader.
  const std::vector<Bytes>& pieces() const { return pieces_; }
  State Read() const {
    State state{position_, {}};
    for (const Bytes piece : pieces_) state.pieces.emplace_back(piece.begin(), piece.end());
    return state;
  }

 private:
  MappedFile file_;
  int64_t position_ = 0;
  std::vector<Bytes> pieces_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SNAPSHOT_H_
