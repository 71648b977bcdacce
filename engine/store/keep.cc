#include "engine/store/keep.h"

#include <algorithm>

#include "model/error.h"
#include "model/units.h"

namespace lockstep {
namespace {

// A prompt's end must not push out the anchor that makes it worth knowing.
std::optional<EntryName> LastAnchorAlong(const Chain& chain, int64_t end, const Listing& listing) {
  for (int64_t page = end / kPageTokens; page >= 0; --page) {
    const std::vector<EntryName> anchors = listing.AnchorsAlong(chain, page, end);
    if (!anchors.empty()) return *std::ranges::max_element(anchors, {}, &EntryName::end);
  }
  return std::nullopt;
}

void WriteAllOrNone(const StoreFolder& folder, const std::vector<EntryName>& names,
                    const Chain& chain, const SnapshotOwner& owner, const LiveState& state) {
  size_t written = 0;
  try {
    for (; written < names.size(); ++written) {
      WriteEntry(folder.path(), names[written], owner, chain.TokensOf(names[written]), state);
    }
  } catch (const InputError&) {
    while (written > 0) folder.Remove(names[--written]);
    throw;
  }
}

}  // namespace

void KeepEntry(const StoreFolder& folder, const PrefixRequest& request, EntryKind kind,
               const LiveState& state) {
  const Config& config = state.config();
  const int64_t end = state.position();
  const Chain chain(request.owner, request.prompt.first(end));
  std::vector<EntryName> needed;
  for (int64_t page = 0; page < end / kPageTokens; ++page) needed.push_back(chain.Page(page));
  const EntryName leaf = needed.emplace_back(chain.NameOf(kind, end));

  const StoreFolder::Lock lock = folder.TakeLock();
  Listing listing = folder.List();
  std::error_code ignored;
  for (const Path& draft : listing.drafts) remove(draft, ignored);

  std::set<EntryName> kept = {leaf};
  int64_t needed_bytes = 0;
  if (const auto anchor =
          kind == EntryKind::kPrompt ? LastAnchorAlong(chain, end, listing) : std::nullopt) {
    kept.insert(*anchor);
    needed_bytes += listing.entries[*anchor].bytes;
  }
  std::vector<EntryName> lacking;
  int64_t new_bytes = 0;
  for (const EntryName& name : needed) {
    const int64_t bytes = EntryBytes(config, name);
    needed_bytes += bytes;
    if (std::exchange(listing.entries[name].bytes, bytes) == bytes) continue;
    lacking.push_back(name);
    new_bytes += bytes;
  }
  if (needed_bytes > folder.budget_bytes()) {
    Refuse("it needs {}, and DSV41_PREFIX_CACHE_GB allows {}", ByteSize(needed_bytes),
           ByteSize(folder.budget_bytes()));
  }

  WriteAllOrNone(folder, lacking, chain, request.owner, state);
  folder.MarkUsed(leaf);
  const size_t before = listing.entries.size();
  folder.Evict(listing, kept);
  if (lacking.empty()) return;
  if (kind == EntryKind::kAnchor) {
    request.log(fmt::format("[prefix-snapshot] SAVE slots={} size={} position={}",
                            StatePieces(config, end).size(), LogSize(StateBytes(config, end)),
                            WithCommas(end)));
  }
  request.log(fmt::format("[prefix-tmpfs] SAVE {}={} written={} evicted={} entries={} ram={}",
                          Name(kind), WithCommas(end), LogSize(new_bytes),
                          WithCommas(static_cast<int64_t>(before - listing.entries.size())),
                          WithCommas(std::ssize(listing.entries)), LogSize(listing.bytes())));
}

}  // namespace lockstep
