// What the store's folder holds, in memory. In a large store, keeping it up to date costs as much
// as has changed, and no question costs more than the logarithm of the store's size.
#ifndef LOCKSTEP_ENGINE_STORE_INDEX_H_
#define LOCKSTEP_ENGINE_STORE_INDEX_H_

#include <functional>
#include <map>
#include <set>

#include "base/system.h"
#include "engine/store/folder.h"

namespace lockstep {

class StoreIndex {
 public:
  using ByTokens = std::set<std::pair<std::vector<int32_t>, EntryName>>;
  // Gives nothing for an entry that cannot be read.
  using TokenReader = std::function<std::optional<std::vector<int32_t>>(const EntryName&)>;

  // Takes in what any process has done to the folder since the last call.
  void Refresh(const StoreFolder& folder);
  // Likewise for one file.
  void Update(const StoreFolder& folder, const std::string& file_name);

  const Listing& listing() const { return listing_; }
  int64_t bytes() const { return bytes_; }
  // The entries that continue the page with this key. Each one's tokens are read only once.
  const ByTokens& Children(const Digest& key, const TokenReader& read);

  // These two need the lock.

  void RemoveUnfinishedFiles();
  // Removes the entries that were used longest ago, a page only after all that need it, until the
  // rest fit the budget or only `kept` and their pages are left.
  void Evict(const StoreFolder& folder, const std::set<EntryName>& kept);

 private:
  struct Family {
    ByTokens read;
    std::map<EntryName, ByTokens::iterator> places;
    std::set<EntryName> unread;
  };

  void Load(const StoreFolder& folder);
  void Add(const EntryName& name, const EntryFacts& facts);
  void Forget(const EntryName& name);
  // Puts the page with this key among the leaves, or takes it out.
  void Reconsider(const Digest& key);

  std::unique_ptr<FolderWatch> watch_;
  Listing listing_;
  int64_t bytes_ = 0;
  std::map<Digest, EntryName> pages_;
  std::set<std::pair<int64_t, EntryName>> leaves_;  // By the time of their last use.
  std::map<Digest, Family> families_;               // Of the pages that a prompt has parted from.
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_INDEX_H_
