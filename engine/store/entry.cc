#include "engine/store/entry.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "model/maths.h"

namespace lockstep {
namespace {

constexpr std::array<char, 8> kEntryMagic = {'L', 'O', 'C', 'K', 'S', 'T', 'O', 'R'};
// Keys depend on it, so no build ever looks for an entry of another format.
constexpr uint32_t kEntryFormat = 1;
constexpr std::array<std::string_view, 3> kEntryKinds = {"page", "anchor", "prompt"};

struct EntryHeader {
  std::array<char, 8> magic;
  uint32_t format;
  uint32_t arithmetic;
  uint32_t revision;
  uint32_t kind;
  int64_t end;
  Digest fingerprint;
  Digest parent;
};
static_assert(sizeof(EntryHeader) == 64);

Digest KeyOf(const Digest& parent, std::span<const int32_t> tokens) {
  return Hasher().Add(parent).Add(BytesOf(tokens)).Finish();
}

// What an entry holds after its tokens.
std::vector<Piece> PiecesOf(const Config& config, const EntryName& name) {
  std::vector<Piece> pieces;
  if (name.kind == EntryKind::kPrompt) return pieces;
  for (Piece piece : StatePieces(config, name.end)) {
    if (piece.grows()) {
      piece.first = name.start() / config.layers[piece.layer].ratio;
      piece.rows -= piece.first;
    }
    if (piece.grows() || name.kind == EntryKind::kAnchor) pieces.push_back(piece);
  }
  return pieces;
}

int64_t PiecesOffset(const EntryName& name) {
  return int64_t{sizeof(EntryHeader)} + (name.end - name.start()) * int64_t{sizeof(int32_t)};
}

}  // namespace

std::string_view Name(EntryKind kind) { return kEntryKinds[static_cast<size_t>(kind)]; }

std::optional<EntryName> EntryName::Parse(std::string_view file_name) {
  constexpr size_t kHex = 2 * sizeof(Digest);
  const size_t dot = file_name.find('.');
  if (dot == std::string_view::npos || dot <= 2 * kHex + 2) return std::nullopt;
  const auto* const kind = std::ranges::find(kEntryKinds, file_name.substr(dot + 1));
  if (kind == kEntryKinds.end()) return std::nullopt;
  EntryName name{{}, {}, 0, static_cast<EntryKind>(kind - kEntryKinds.begin())};
  const char* const text = file_name.data();
  for (size_t i = 0; i < sizeof(Digest); ++i) {
    std::from_chars(text + 2 * i, text + 2 * i + 2, name.parent[i], 16);
    std::from_chars(text + kHex + 1 + 2 * i, text + kHex + 3 + 2 * i, name.key[i], 16);
  }
  std::from_chars(text + 2 * kHex + 2, text + dot, name.end);
  const bool valid = name.end > 0 && name.end <= kMaxContext && name.FileName() == file_name;
  return valid ? std::optional(name) : std::nullopt;
}

std::string EntryName::FileName() const {
  return fmt::format("{}-{}-{}.{}", Hex(parent), Hex(key), end, Name(kind));
}

Chain::Chain(const SnapshotOwner& owner, std::span<const int32_t> tokens) : tokens_(tokens) {
  const std::array<int32_t, 3> versions = {kEntryFormat, kArithmeticVersion,
                                           static_cast<int32_t>(owner.revision)};
  parents_.push_back(KeyOf(owner.fingerprint, versions));
  for (int64_t page = 0; page < std::ssize(tokens) / kPageTokens; ++page) {
    parents_.push_back(KeyOf(parents_.back(), tokens.subspan(page * kPageTokens, kPageTokens)));
  }
}

EntryName Chain::NameOf(EntryKind kind, int64_t end) const {
  LOCKSTEP_ASSERT(end > 0 && end <= std::ssize(tokens_));
  EntryName name{{}, {}, end, kind};
  name.parent = parents_[name.start() / kPageTokens];
  name.key = KeyOf(name.parent, TokensOf(name));
  return name;
}

int64_t EntryBytes(const Config& config, const EntryName& name, int64_t context_rows) {
  int64_t bytes = PiecesOffset(name) + int64_t{sizeof(Digest)};
  for (const Piece& piece : PiecesOf(config, name)) bytes += piece.bytes();
  if (name.kind == EntryKind::kAnchor && context_rows > 0)
    bytes += int64_t{sizeof(Digest)} + DraftBytes(config, name.end, context_rows);
  return bytes;
}

void WriteEntry(const Path& folder, const EntryName& name, const SnapshotOwner& owner,
                std::span<const int32_t> tokens, const LiveState& state) {
  SummedFile file(folder / name.FileName(), Readers::kOwner);
  const std::array header = {EntryHeader{
      kEntryMagic, kEntryFormat, kArithmeticVersion, static_cast<uint32_t>(owner.revision),
      static_cast<uint32_t>(name.kind), name.end, owner.fingerprint, name.parent}};
  file.Write(BytesOf(header));
  file.Write(BytesOf(tokens));
  for (const Piece& piece : PiecesOf(state.config(), name)) {
    state.Read(piece, [&](Bytes bytes) { file.Write(bytes); });
  }
  if (name.kind == EntryKind::kAnchor) file.Write(DraftSection(owner, state.ReadDraftRows()));
  file.Commit();
}

EntryReader::EntryReader(const Path& folder, const EntryName& name)
    : name_(name), file_(folder / name.FileName()) {
  const Bytes bytes = file_.bytes();
  Demand(bytes.size() >= PiecesOffset(name) + sizeof(Digest), "truncated");
  EntryHeader header{};
  std::memcpy(&header, bytes.data(), sizeof(header));
  Demand(header.magic == kEntryMagic, "damaged, or not an entry of a store");
  owner_ = {header.fingerprint, header.revision == 0 ? Revision::k1017 : Revision::kOriginal};
  tokens_ = TokensOf(bytes.first(PiecesOffset(name)).subspan(sizeof(header)));
  Demand(header.parent == name.parent && header.end == name.end &&
             header.kind == static_cast<uint32_t>(name.kind) &&
             KeyOf(name.parent, tokens_) == name.key,
         "damaged or foreign: it holds another model's or text's entry than its name says");
}

void EntryReader::Verify() const {
  Demand(SumHolds(file_.bytes()), "damaged or truncated: its checksum does not match");
}

std::vector<StoredPiece> EntryReader::VerifiedParts(const Config& config) const {
  Verify();
  const int64_t more = std::ssize(file_.bytes()) - EntryBytes(config, name_);
  Demand(more == 0 || (name_.kind == EntryKind::kAnchor && more > int64_t{sizeof(Digest)}),
         "its size does not fit the model");
  std::vector<StoredPiece> parts;
  Bytes rest = file_.bytes().subspan(PiecesOffset(name_));
  for (const Piece& piece : PiecesOf(config, name_)) {
    parts.push_back({piece, rest.first(piece.bytes())});
    rest = rest.subspan(piece.bytes());
  }
  return parts;
}

Bytes EntryReader::DraftRows(const Config& config, const SnapshotOwner& owner) const {
  const Bytes summed = file_.bytes().first(file_.bytes().size() - sizeof(Digest));
  return DraftRowsIn(summed.subspan(EntryBytes(config, name_) - sizeof(Digest)), owner, config,
                     name_.end);
}

void EntryReader::Demand(bool holds, std::string_view cause) const {
  if (!holds) Refuse("{}: {}", file_.path().string(), cause);
}

}  // namespace lockstep
