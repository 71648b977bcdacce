#include "engine/store/upkeep.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

std::vector<EntryName> ByStart(const Listing& listing) {
  std::vector<EntryName> names;
  names.reserve(listing.entries.size());
  for (const auto& entry : listing.entries) names.push_back(entry.first);
  std::ranges::stable_sort(names, {}, &EntryName::start);
  return names;
}

}  // namespace

std::vector<Damage> FindDamage(const StoreFolder& folder, const Listing& listing) {
  std::vector<Damage> damage;
  std::set<Digest> seen_pages;
  std::set<Digest> usable_pages;
  for (const EntryName& name : ByStart(listing)) {
    std::string cause;
    try {
      EntryReader(folder.path(), name).Verify();
    } catch (const SystemError&) {
      // Evicted since the listing. Any other such error says nothing about the entry.
      if (exists(symlink_status(folder.path() / name.FileName()))) throw;
    } catch (const InputError& error) {
      cause = error.what();
    }
    const bool first = name.start() == 0;
    if (cause.empty() && !first && seen_pages.insert(name.parent).second) {
      cause =
          fmt::format("{}: the page before it, *-{}-{}.page, is missing",
                      (folder.path() / name.FileName()).string(), Hex(name.parent), name.start());
    }
    const bool usable = cause.empty() && (first || usable_pages.contains(name.parent));
    if (!usable && cause.empty())
      cause =
          (folder.path() / name.FileName()).string() + ": intact, but it needs a page that is not";
    if (!usable) damage.push_back({name, cause});
    if (name.kind != EntryKind::kPage) continue;
    seen_pages.insert(name.key);
    if (usable) usable_pages.insert(name.key);
  }
  return damage;
}

void CollectGarbage(const StoreFolder& folder, Listing& listing) {
  const auto drop = [&](const EntryName& name) {
    folder.Remove(name);
    listing.entries.erase(name);
  };
  for (const Path& draft : std::exchange(listing.drafts, {})) remove(draft);
  for (const Damage& damage : FindDamage(folder, listing)) drop(damage.name);
  std::vector<EntryName> last_first = ByStart(listing);
  std::ranges::reverse(last_first);
  for (const EntryName& name : last_first) {
    if (name.kind == EntryKind::kPage && listing.IsLeaf(name)) drop(name);
  }
}

}  // namespace lockstep
