#include "engine/snapshot.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "model/maths.h"

namespace lockstep {
namespace {

constexpr std::array<char, 8> kMagic = {'L', 'O', 'C', 'K', 'S', 'N', 'A', 'P'};
constexpr uint32_t kFormatWithoutDraftRows = 1;
constexpr uint32_t kFormatWithDraftRows = 2;

struct Header {
  std::array<char, 8> magic;
  uint32_t format;
  uint32_t arithmetic;
  uint64_t revision;
  int64_t position;
  Digest fingerprint;
};
static_assert(sizeof(Header) == kSnapshotHeaderBytes);

}  // namespace

std::vector<uint8_t> DraftSection(const SnapshotOwner& owner, Bytes draft_rows) {
  if (draft_rows.empty()) return {};
  std::vector<uint8_t> section(sizeof(Digest) + draft_rows.size());
  std::ranges::copy(draft_rows, std::ranges::copy(owner.draft_fingerprint, section.begin()).out);
  return section;
}

Bytes DraftRowsIn(Bytes section, const SnapshotOwner& owner, const Config& config,
                  int64_t position) {
  if (!config.has_draft() || section.size() <= sizeof(Digest) ||
      !std::ranges::equal(section.first(sizeof(Digest)), owner.draft_fingerprint))
    return {};
  const Bytes rows = section.subspan(sizeof(Digest));
  DraftRowCount(config, position, std::ssize(rows));
  return rows;
}

SnapshotWriter::SnapshotWriter(const Path& path, const SnapshotOwner& owner, int64_t position,
                               bool has_draft_rows)
    : SummedFile(path) {
  const std::array header = {Header{
      kMagic, has_draft_rows ? kFormatWithDraftRows : kFormatWithoutDraftRows, kArithmeticVersion,
      static_cast<uint64_t>(owner.revision), position, owner.fingerprint}};
  Write(BytesOf(header));
}

int64_t WriteSnapshot(const Path& path, const SnapshotOwner& owner, const State& state) {
  SnapshotWriter writer(path, owner, state.position, !state.draft_rows.empty());
  for (const Bytes piece : ViewPieces(state)) writer.Write(piece);
  writer.Write(DraftSection(owner, state.draft_rows));
  return writer.Commit();
}

bool LooksLikeSnapshot(const Path& path) {
  return FileStartsWith(path, {kMagic.data(), kMagic.size()});
}

SnapshotReader::SnapshotReader(const Path& path, const SnapshotOwner& owner, const Config& config)
    : file_(path) {
  const auto demand = [&](bool holds, std::string_view cause) {
    if (!holds) Refuse("{}: {}", path.string(), cause);
  };
  const Bytes bytes = file_.bytes();
  demand(bytes.size() >= sizeof(Header) + sizeof(Digest), "too short to be a snapshot");
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof(header));
  demand(header.magic == kMagic, "not a lockstep snapshot");
  demand(header.format == kFormatWithoutDraftRows || header.format == kFormatWithDraftRows,
         fmt::format("a snapshot of format {}; this build reads {} and {}", header.format,
                     kFormatWithoutDraftRows, kFormatWithDraftRows));
  const Bytes summed = bytes.first(bytes.size() - sizeof(Digest));
  demand(SumHolds(bytes), "damaged or truncated: the snapshot's checksum does not match");
  demand(header.arithmetic == kArithmeticVersion,
         fmt::format("a snapshot of arithmetic version {}; this build has {}", header.arithmetic,
                     kArithmeticVersion));
  demand(header.fingerprint == owner.fingerprint, "a snapshot of another checkpoint");
  demand(header.revision == static_cast<uint64_t>(owner.revision),
         fmt::format("a snapshot of another revision than {}", Name(owner.revision)));

  position_ = header.position;
  Bytes rest = summed.subspan(sizeof(Header));
  demand(position_ >= 0 && position_ <= config.max_context,
         fmt::format("position {} is outside the context of {}", position_, config.max_context));
  const int64_t more = std::ssize(rest) - StateBytes(config, position_);
  demand(header.format == kFormatWithDraftRows ? more > int64_t{sizeof(Digest)} : more == 0,
         "its size does not fit its position");
  for (const Piece& piece : StatePieces(config, position_)) {
    pieces_.push_back(rest.first(piece.bytes()));
    rest = rest.subspan(piece.bytes());
  }
  try {
    draft_rows_ = DraftRowsIn(rest, owner, config, position_);
  } catch (const InputError& error) {
    demand(false, error.what());
  }
}

}  // namespace lockstep
