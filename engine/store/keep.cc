#include "engine/store/keep.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "engine/store/lookup.h"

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

int64_t BytesOfEntry(const LiveState& state, const EntryName& name) {
  return EntryBytes(state.config(), name, state.context_rows());
}

// A file of another size is damaged, or has other context rows than the state. An engine without a
// draft head leaves those alone.
std::vector<EntryName> Lacking(const Listing& listing, const LiveState& state,
                               std::vector<EntryName> needed) {
  std::erase_if(needed, [&](const EntryName& name) {
    const auto entry = listing.entries.find(name);
    if (entry == listing.entries.end()) return false;
    const int64_t more = entry->second.bytes - BytesOfEntry(state, name);
    return more == 0 || (more > int64_t{sizeof(Digest)} && name.kind == EntryKind::kAnchor &&
                         !state.config().has_draft());
  });
  return needed;
}

int64_t TotalBytes(const LiveState& state, const std::vector<EntryName>& names) {
  int64_t bytes = 0;
  for (const EntryName& name : names) bytes += BytesOfEntry(state, name);
  return bytes;
}

}  // namespace

bool KeepEntry(const StoreFolder& folder, StoreIndex& index, std::mutex& index_mutex,
               const PrefixRequest& request, EntryKind kind, const LiveState& state,
               double wait_seconds) {
  const Config& config = state.config();
  const int64_t end = state.position();
  const Chain chain(request.owner, request.prompt.first(end));
  std::vector<EntryName> needed;
  needed.reserve(end / kPageTokens + 1);
  for (int64_t page = 0; page < end / kPageTokens; ++page) needed.push_back(chain.Page(page));
  const EntryName leaf = needed.emplace_back(chain.NameOf(kind, end));
  const Listing& listing = index.listing();
  std::unique_lock guard(index_mutex);
  index.Refresh(folder);
  if (Lacking(listing, state, needed).empty()) return false;

  guard.unlock();  // Lookups never wait for another process.
  const StoreFolder::Lock lock = folder.TakeLock(wait_seconds);
  guard.lock();
  index.Refresh(folder);
  index.RemoveUnfinishedFiles();
  const std::vector<EntryName> lacking = Lacking(listing, state, needed);
  const EntryName anchor =
      kind == EntryKind::kPrompt ? LastAnchorAlong(chain, end, listing).value_or(leaf) : leaf;
  // After anchors that could not be saved, the pages alone would only push sound entries out.
  if (kind == EntryKind::kPrompt && anchor == leaf) return true;
  if (anchor != leaf) needed.push_back(anchor);
  if (TotalBytes(state, needed) > folder.budget_bytes()) {
    Refuse("it needs {}, and DSV41_PREFIX_CACHE_GB allows {}", ByteSize(TotalBytes(state, needed)),
           ByteSize(folder.budget_bytes()));
  }

  WriteAllOrNone(folder, lacking, chain, request.owner, state);
  folder.MarkUsed(leaf);
  folder.MarkUsed(anchor);
  for (const EntryName& name : lacking) index.Update(folder, name.FileName());
  NoteHeldPages(listing, chain, state);
  const size_t before = listing.entries.size();
  index.Evict(folder, {leaf, anchor});
  if (kind == EntryKind::kAnchor) {
    request.log(fmt::format("[prefix-snapshot] SAVE slots={} size={} position={}",
                            StatePieces(config, end).size(), LogSize(StateBytes(config, end)),
                            WithCommas(end)));
  }
  request.log(fmt::format("[prefix-tmpfs] SAVE {}={} written={} evicted={} entries={} ram={}",
                          Name(kind), WithCommas(end), LogSize(TotalBytes(state, lacking)),
                          WithCommas(static_cast<int64_t>(before - listing.entries.size())),
                          WithCommas(std::ssize(listing.entries)), LogSize(index.bytes())));
  return true;
}

}  // namespace lockstep
