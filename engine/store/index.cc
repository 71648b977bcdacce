#include "engine/store/index.h"

#include <algorithm>

namespace lockstep {
namespace {

// Listing fewer is quicker than ending a watch, of which a user can have only a few.
constexpr size_t kLeastEntriesWatched = 64;

}  // namespace

void StoreIndex::Refresh(const StoreFolder& folder) {
  // If anything throws, the watch is gone, and the next call starts afresh.
  std::unique_ptr<FolderWatch> watch = std::move(watch_);
  if (const auto changes = watch ? watch->Changes() : std::nullopt) {
    for (const std::string& file_name : *changes) Update(folder, file_name);
  } else {
    watch =
        folder.HasMoreFilesThan(kLeastEntriesWatched) ? FolderWatch::Start(folder.path()) : nullptr;
    Load(folder);
  }
  watch_ = std::move(watch);
}

void StoreIndex::Load(const StoreFolder& folder) {
  *this = {};
  Listing found = folder.List();
  listing_.drafts = std::move(found.drafts);
  for (const auto& [name, facts] : found.entries) Add(name, facts);
}

void StoreIndex::Update(const StoreFolder& folder, const std::string& file_name) {
  const std::optional<EntryFacts> facts = folder.FactsOf(file_name);
  if (const std::optional<EntryName> name = EntryName::Parse(file_name)) {
    Forget(*name);
    if (facts) Add(*name, *facts);
  } else if (NewFile::IsDraft(file_name)) {
    std::erase(listing_.drafts, folder.path() / file_name);
    if (facts) listing_.drafts.push_back(folder.path() / file_name);
  }
}

void StoreIndex::Add(const EntryName& name, const EntryFacts& facts) {
  listing_.entries[name] = facts;
  bytes_ += facts.bytes;
  if (name.kind == EntryKind::kPage) pages_[name.key] = name;
  if (listing_.IsLeaf(name)) leaves_.emplace(facts.used_ns, name);
  Reconsider(name.parent);
  if (families_.contains(name.parent)) families_[name.parent].unread.insert(name);
}

void StoreIndex::Forget(const EntryName& name) {
  const auto entry = listing_.entries.extract(name);
  if (entry.empty()) return;
  bytes_ -= entry.mapped().bytes;
  if (name.kind == EntryKind::kPage) pages_.erase(name.key);
  leaves_.erase({entry.mapped().used_ns, name});
  Reconsider(name.parent);
  if (!families_.contains(name.parent)) return;
  Family& family = families_[name.parent];
  family.unread.erase(name);
  if (const auto place = family.places.extract(name)) family.read.erase(place.mapped());
  if (listing_.Children(name.parent).empty()) families_.erase(name.parent);
}

void StoreIndex::Reconsider(const Digest& key) {
  if (!pages_.contains(key)) return;
  const EntryName& page = pages_[key];
  const std::pair leaf{listing_.entries.at(page).used_ns, page};
  listing_.IsLeaf(page) ? void(leaves_.insert(leaf)) : void(leaves_.erase(leaf));
}

const StoreIndex::ByTokens& StoreIndex::Children(const Digest& key, const TokenReader& read) {
  static const ByTokens none;
  if (listing_.Children(key).empty()) return none;
  if (!families_.contains(key)) {
    for (const auto& entry : listing_.Children(key)) families_[key].unread.insert(entry.first);
  }
  Family& family = families_[key];
  std::erase_if(family.unread, [&](const EntryName& name) {
    std::optional<std::vector<int32_t>> tokens = read(name);
    if (tokens) family.places[name] = family.read.emplace(std::move(*tokens), name).first;
    return tokens.has_value();
  });
  return family.read;
}

void StoreIndex::RemoveUnfinishedFiles() {
  std::error_code ignored;
  for (const Path& path : std::exchange(listing_.drafts, {})) remove(path, ignored);
}

void StoreIndex::Evict(const StoreFolder& folder, const std::set<EntryName>& kept) {
  while (bytes_ > folder.budget_bytes()) {
    const auto oldest = std::ranges::find_if(
        leaves_, [&](const auto& leaf) { return !kept.contains(leaf.second); });
    if (oldest == leaves_.end()) return;
    // A page that nothing needs any more goes at once, even below the budget.
    for (EntryName name = oldest->second;; name = pages_[name.parent]) {
      folder.Remove(name);
      Forget(name);
      if (!pages_.contains(name.parent) || !listing_.Children(name.parent).empty()) break;
    }
  }
}

}  // namespace lockstep
