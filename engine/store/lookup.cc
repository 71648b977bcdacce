#include "engine/store/lookup.h"

#include <algorithm>
#include <deque>

#include "base/error.h"

namespace lockstep {
namespace {

// Very many stored texts may be equally near a prompt. The longest is sought among so many entries
// on each side of it, and so many that continue those.
constexpr int64_t kMostNeighbours = 32;
constexpr int64_t kMostDescendants = 4096;

class Lookup {
 public:
  Lookup(const StoreFolder& folder, StoreIndex& index, const PrefixRequest& request)
      : folder_(folder),
        index_(index),
        listing_(index.listing()),
        request_(request),
        chain_(request.owner, request.prompt) {}

  // The stored text that shares most with the prompt and, of several, the longest.
  PrefixMatch Nearest() {
    PrefixMatch match;
    for (int64_t page = std::ssize(request_.prompt) / kPageTokens; page >= 0 && match.lcp == 0;
         --page) {
      std::span<const int32_t> rest = request_.prompt.subspan(page * kPageTokens);
      rest = rest.first(std::min<int64_t>(std::ssize(rest), kPageTokens));
      const StoreIndex::ByTokens& children = index_.Children(
          chain_.ParentAt(page), [&](const EntryName& name) { return TokensIn(name); });
      const auto place = children.lower_bound({{rest.begin(), rest.end()}, {}});
      const auto first = std::ranges::prev(place, kMostNeighbours, children.begin());
      const auto last = std::ranges::next(place, kMostNeighbours, children.end());
      const auto lcp_of = [&](const std::vector<int32_t>& tokens) {
        return page * kPageTokens + (std::ranges::mismatch(rest, tokens).in1 - rest.begin());
      };
      for (auto near = first; near != last; ++near)
        match.lcp = std::max<int64_t>(match.lcp, lcp_of(near->first));
      std::vector<EntryName> nearest;
      for (auto near = first; near != last; ++near) {
        if (match.lcp > 0 && lcp_of(near->first) == match.lcp) nearest.push_back(near->second);
      }
      match.old = FarthestEnd(nearest);
    }
    return match;
  }

  // Returns its position, or 0.
  int64_t RestoreLastAnchor(int64_t most, LiveState& state) {
    const auto anchors = AnchorsUpTo(most);
    const int64_t held = PagesHeldBy(state);
    page_parts_.resize(held);
    for (const int64_t position : anchors) {
      const EntryName name = chain_.NameOf(EntryKind::kAnchor, position);
      const int64_t pages = position / kPageTokens;
      while (std::ssize(page_parts_) < pages && ReadNextPage(state.config())) {
      }
      if (std::ssize(page_parts_) < pages) continue;
      std::vector<StoredPiece> parts;
      Bytes draft_rows;
      const auto read_anchor = [&] {
        parts = Read(name, state.config());
        draft_rows = readers_.back().DraftRows(state.config(), request_.owner);
      };
      if (!Try(name, read_anchor)) continue;
      for (const std::vector<StoredPiece>& page : std::span(page_parts_).first(pages)) {
        parts.insert(parts.end(), page.begin(), page.end());
      }
      state.Write(position, parts, std::min(held, pages));
      NoteHeldPages(listing_, chain_, state);
      state.WriteDraftRows(draft_rows);
      // The first is most likely the end of a system prompt, which new conversations will want.
      folder_.MarkUsed(chain_.NameOf(EntryKind::kAnchor, *anchors.rbegin()));
      folder_.MarkUsed(name);
      return position;
    }
    return 0;
  }

 private:
  template <typename Reading>
  bool Try(const EntryName& name, const Reading& reading) {
    if (failed_.contains(name)) return false;
    try {
      reading();
      return true;
    } catch (const SystemError& error) {
      // Perhaps only for now, as when there are too many open files.
      Miss(name, error);
    } catch (const InputError& error) {
      Miss(name, error);
      std::error_code read_only;
      remove(folder_.path() / name.FileName(), read_only);
    }
    return false;
  }

  void Miss(const EntryName& name, const InputError& error) {
    failed_.insert(name);
    request_.log(fmt::format("[prefix-cache] MISS entry={}", error.what()));
  }

  std::optional<std::vector<int32_t>> TokensIn(const EntryName& name) {
    std::optional<std::vector<int32_t>> tokens;
    Try(name, [&] {
      const EntryReader reader(folder_.path(), name);
      if (name.kind == EntryKind::kPrompt) reader.Verify();  // Nothing else ever reads it.
      tokens = reader.tokens();
    });
    return tokens;
  }

  int64_t FarthestEnd(std::vector<EntryName> open) const {
    int64_t end = 0;
    for (int64_t seen = 0; !open.empty();) {
      const EntryName name = open.back();
      open.pop_back();
      end = std::max(end, name.end);
      if (name.kind != EntryKind::kPage) continue;
      for (const auto& child : listing_.Children(name.key)) {
        if (++seen > kMostDescendants) break;
        if (child.first.start() == name.end) open.push_back(child.first);
      }
    }
    return end;
  }

  // How many pages from the first on the state holds, with files that nobody has touched since.
  int64_t PagesHeldBy(const LiveState& state) const {
    const std::vector<HeldPage>& held = state.held_pages();
    int64_t page = 0;
    for (; page < std::min<int64_t>(std::ssize(held), std::ssize(request_.prompt) / kPageTokens);
         ++page) {
      const auto entry = listing_.entries.find(chain_.Page(page));
      if (entry == listing_.entries.end() || entry->first.key != held[page].key ||
          entry->second.used_ns != held[page].written_ns)
        break;
    }
    return page;
  }

  // The last first.
  std::set<int64_t, std::greater<>> AnchorsUpTo(int64_t most) const {
    std::set<int64_t, std::greater<>> positions;
    for (int64_t page = 0; page <= most / kPageTokens; ++page) {
      for (const EntryName& name : listing_.AnchorsAlong(chain_, page, most))
        positions.insert(name.end);
    }
    return positions;
  }

  std::vector<StoredPiece> Read(const EntryName& name, const Config& config) {
    const EntryReader& reader = readers_.emplace_back(folder_.path(), name);
    if (reader.owner() != request_.owner ||
        !std::ranges::equal(reader.tokens(), chain_.TokensOf(name))) {
      Refuse("{}: damaged or foreign: it is of another model or text",
             (folder_.path() / name.FileName()).string());
    }
    return reader.VerifiedParts(config);
  }

  bool ReadNextPage(const Config& config) {
    const EntryName name = chain_.Page(std::ssize(page_parts_));
    if (failed_.contains(name)) return false;
    if (Try(name, [&] { page_parts_.push_back(Read(name, config)); })) return true;
    // Damage seldom comes alone, and each bad page found only later would cost another prefill.
    for (int64_t page = std::ssize(page_parts_) + 1;
         page < std::ssize(request_.prompt) / kPageTokens; ++page) {
      const EntryName later = chain_.Page(page);
      if (listing_.entries.contains(later))
        Try(later, [&] { EntryReader(folder_.path(), later).Verify(); });
    }
    return false;
  }

  const StoreFolder& folder_;
  StoreIndex& index_;
  const Listing& listing_;
  const PrefixRequest& request_;
  Chain chain_;
  std::set<EntryName> failed_;
  std::deque<EntryReader> readers_;
  std::vector<std::vector<StoredPiece>> page_parts_;  // Of the pages that were verified so far.
};

}  // namespace

void NoteHeldPages(const Listing& listing, const Chain& chain, const LiveState& state) {
  std::vector<HeldPage>& held = state.held_pages();
  for (int64_t page = std::ssize(held); page < state.position() / kPageTokens; ++page) {
    const auto entry = listing.entries.find(chain.Page(page));
    if (entry == listing.entries.end()) return;
    held.push_back({entry->first.key, entry->first.end, entry->second.used_ns});
  }
}

PrefixMatch LookUp(const StoreFolder& folder, StoreIndex& index, const PrefixRequest& request,
                   int64_t most, LiveState& state) {
  Lookup lookup(folder, index, request);
  PrefixMatch match = lookup.Nearest();
  match.base = lookup.RestoreLastAnchor(most, state);
  if (match.base == 0) state.Reset();
  return match;
}

}  // namespace lockstep
