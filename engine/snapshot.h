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
  // Of the draft head. It decides only whether stored context rows are used.
  Digest draft_fingerprint{};

  bool operator==(const SnapshotOwner& other) const {
    return fingerprint == other.fingerprint && revision == other.revision;
  }
};

// What a snapshot or an anchor has after the state's pieces: nothing without context rows, and
// otherwise the draft head's fingerprint and the rows.
std::vector<uint8_t> DraftSection(const SnapshotOwner& owner, Bytes draft_rows);
// The rows in such a section, or none if they are another draft head's. Throws an InputError if
// they do not fit the position.
Bytes DraftRowsIn(Bytes section, const SnapshotOwner& owner, const Config& config,
                  int64_t position);

// Is given the bytes of the state's pieces, in order, cut anywhere, and then any DraftSection().
class SnapshotWriter : public SummedFile {
 public:
  SnapshotWriter(const Path& path, const SnapshotOwner& owner, int64_t position,
                 bool has_draft_rows = false);
};

// Returns the file's size.
int64_t WriteSnapshot(const Path& path, const SnapshotOwner& owner, const State& state);

// Whether this is a file that starts as a snapshot does, of any version.
bool LooksLikeSnapshot(const Path& path);

// Opening checks all of the file, and throws an InputError unless it is whole and `owner`'s.
class SnapshotReader {
 public:
  SnapshotReader(const Path& path, const SnapshotOwner& owner, const Config& config);

  int64_t position() const { return position_; }
  // Valid as long as the reader.
  const std::vector<Bytes>& pieces() const { return pieces_; }
  Bytes draft_rows() const { return draft_rows_; }
  State Read() const {
    State state{position_, {}, {draft_rows_.begin(), draft_rows_.end()}};
    for (const Bytes piece : pieces_) state.pieces.emplace_back(piece.begin(), piece.end());
    return state;
  }

 private:
  MappedFile file_;
  int64_t position_ = 0;
  std::vector<Bytes> pieces_;
  Bytes draft_rows_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SNAPSHOT_H_
