// One file of the prefix cache's store. docs/formats.md gives it byte by byte.
//
// A text is cut into pages. Every entry continues a chain of whole pages, and is named by digests
// of that chain, so the names alone show which entries lie along a prompt and which need which.
#ifndef LOCKSTEP_ENGINE_STORE_ENTRY_H_
#define LOCKSTEP_ENGINE_STORE_ENTRY_H_

#include <optional>
#include <string>
#include <vector>

#include "base/summed_file.h"
#include "engine/live_state.h"
#include "engine/snapshot.h"

namespace lockstep {

inline constexpr int64_t kPageTokens = 1024;

// Entries store these numbers.
enum class EntryKind {
  kPage = 0,    // A page's tokens, and the compressed rows and keys that they complete.
  kAnchor = 1,  // Likewise for part of a page, and the rest of the state after it.
  kPrompt = 2,  // The tokens of a prompt's last, partial page.
};

std::string_view Name(EntryKind kind);

struct EntryName {
  Digest parent;  // The key of the page before, or the owner's.
  Digest key;
  int64_t end;
  EntryKind kind;

  // Nothing for a file that is not an entry.
  static std::optional<EntryName> Parse(std::string_view file_name);
  std::string FileName() const;
  int64_t start() const {
    return (kind == EntryKind::kPage ? end - 1 : end) / kPageTokens * kPageTokens;
  }

  auto operator<=>(const EntryName&) const =
      default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

// The names that entries along one text have. It refers to `tokens`.
class Chain {
 public:
  Chain(const SnapshotOwner& owner, std::span<const int32_t> tokens);

  // The parent of all entries that start at page `page`, up to the number of whole pages.
  const Digest& ParentAt(int64_t page) const { return parents_[page]; }
  EntryName Page(int64_t page) const {
    return {parents_[page], parents_[page + 1], (page + 1) * kPageTokens, EntryKind::kPage};
  }
  EntryName NameOf(EntryKind kind, int64_t end) const;
  std::span<const int32_t> TokensOf(const EntryName& name) const {
    return tokens_.subspan(name.start(), name.end - name.start());
  }

 private:
  std::span<const int32_t> tokens_;
  std::vector<Digest> parents_;
};

// `context_rows` is how many an anchor holds.
int64_t EntryBytes(const Config& config, const EntryName& name, int64_t context_rows = 0);

// The file appears whole or not at all, and only its user can read it.
void WriteEntry(const Path& folder, const EntryName& name, const SnapshotOwner& owner,
                std::span<const int32_t> tokens, const LiveState& state);

// Each of these throws an InputError that names the file and the damage.
class EntryReader {
 public:
  // Reads only as far as the tokens, and checks them against the name.
  EntryReader(const Path& folder, const EntryName& name);

  const std::vector<int32_t>& tokens() const { return tokens_; }
  const SnapshotOwner& owner() const { return owner_; }

  // Reads all of it.
  void Verify() const;
  // Likewise. What it returns is valid as long as the reader.
  std::vector<StoredPiece> VerifiedParts(const Config& config) const;
  // After that: an anchor's context rows, if it has some of this owner's draft head.
  Bytes DraftRows(const Config& config, const SnapshotOwner& owner) const;

 private:
  void Demand(bool holds, std::string_view cause) const;

  EntryName name_;
  MappedFile file_;
  SnapshotOwner owner_{};
  std::vector<int32_t> tokens_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_ENTRY_H_
