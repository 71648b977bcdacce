#include "engine/store/lookup.h"

#include <algorithm>
#include <deque>

#include "base/error.h"

namespace lockstep {
namespace {

class Lookup {
 public:
  Lookup(const StoreFolder& folder, const Listing& listing, const PrefixRequest& request)
      : folder_(folder),
        listing_(listing),
        request_(request),
        chain_(request.owner, request.prompt) {}

  // The stored text that shares most with the prompt and, of several, the longest.
  PrefixMatch Nearest() {
    PrefixMatch match;
    for (int64_t page = std::ssize(request_.prompt) / kPageTokens; page >= 0 && match.lcp == 0;
         --page) {
      const std::span<const int32_t> rest = request_.prompt.subspan(page * kPageTokens);
      for (const auto& entry : listing_.Children(chain_.ParentAt(page))) {
        const EntryName& name = entry.first;
        Try(name, [&] {
          const EntryReader reader(folder_.path(), name);
          if (name.kind == EntryKind::kPrompt) reader.Verify();  // Nothing else ever reads it.
          const int64_t lcp = page * kPageTokens +
                              (std::ranges::mismatch(rest, reader.tokens()).in1 - rest.begin());
          if (lcp == 0 || lcp < match.lcp) return;
          match = {std::max(FarthestEnd(name), lcp == match.lcp ? match.old : 0), lcp};
        });
      }
    }
    return match;
  }

  // Returns its position, or 0.
  int64_t RestoreLastAnchor(int64_t most, LiveState& state) {
    const auto anchors = AnchorsUpTo(most);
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
      state.Write(position, parts);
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

  int64_t FarthestEnd(const EntryName& from) const {
    int64_t end = 0;
    for (std::vector<EntryName> open = {from}; !open.empty();) {
      const EntryName name = open.back();
      open.pop_back();
      end = std::max(end, name.end);
      if (name.kind != EntryKind::kPage) continue;
      for (const auto& child : listing_.Children(name.key)) {
        if (child.first.start() == name.end) open.push_back(child.first);
      }
    }
    return end;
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
  const Listing& listing_;
  const PrefixRequest& request_;
  Chain chain_;
  std::set<EntryName> failed_;
  std::deque<EntryReader> readers_;
  std::vector<std::vector<StoredPiece>> page_parts_;  // Of the pages that were verified so far.
};

}  // namespace

PrefixMatch LookUp(const StoreFolder& folder, const Listing& listing, const PrefixRequest& request,
                   int64_t most, LiveState& state) {
  Lookup lookup(folder, listing, request);
  PrefixMatch match = lookup.Nearest();
  match.base = lookup.RestoreLastAnchor(most, state);
  return match;
}

}  // namespace lockstep
