// The store's folder. Its files are all that there is: no index is stored beside them.
//
// Readers take no lock, since an entry never changes and stays readable once it is open. Whoever
// adds or evicts holds the lock.
#ifndef LOCKSTEP_ENGINE_STORE_FOLDER_H_
#define LOCKSTEP_ENGINE_STORE_FOLDER_H_

#include <map>
#include <memory>
#include <set>

#include "base/error.h"
#include "engine/knobs.h"
#include "engine/store/entry.h"

namespace lockstep {

struct EntryFacts {
  int64_t bytes = 0;
  int64_t used_ns = 0;  // Since 1970.
};

// What was in the folder at one time.
struct Listing {
  using Entries = std::map<EntryName, EntryFacts>;

  struct Range {
    Entries::const_iterator first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
    bool empty() const { return first == last; }
  };

  Entries entries;
  std::vector<Path> drafts;  // Being written, or left by a writer that died.
  std::vector<Path> others;  // Not lockstep's. They are never touched.

  int64_t bytes() const;
  // The entries that continue the page with this key.
  Range Children(const Digest& key) const;
  bool IsLeaf(const EntryName& name) const {
    return name.kind != EntryKind::kPage || Children(name.key).empty();
  }
  // Those that lie along the chain's text, within this page of it and no later than `most`.
  std::vector<EntryName> AnchorsAlong(const Chain& chain, int64_t page, int64_t most) const;
};

inline constexpr double kLockWaitSeconds = 10;
inline constexpr double kHurriedLockWaitSeconds = 0.1;

class StoreBusy : public InputError {
 public:
  using InputError::InputError;
};

class StoreFolder {
 public:
  // Held until its end, or the process's.
  using Lock = std::shared_ptr<void>;

  // Where the knobs put it: a folder of this user's own, inside the one that they name.
  static Path PathFor(const Knobs& knobs);

  // Makes it if need be. Throws an InputError unless it is private to this user.
  explicit StoreFolder(const Knobs& knobs) : StoreFolder(PathFor(knobs), knobs) {}
  StoreFolder(Path path, const Knobs& knobs);

  const Path& path() const { return path_; }
  int64_t budget_bytes() const { return budget_bytes_; }

  // Reads no file.
  Listing List() const;
  bool HasMoreFilesThan(size_t count) const;
  // Nothing if there is no such file.
  std::optional<EntryFacts> FactsOf(const std::string& file_name) const;
  // Throws a StoreBusy if another process keeps it for longer.
  Lock TakeLock(double wait_seconds = kLockWaitSeconds) const;

  void MarkUsed(const EntryName& name) const;
  void Remove(const EntryName& name) const;

 private:
  Path path_;
  int64_t budget_bytes_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_FOLDER_H_
