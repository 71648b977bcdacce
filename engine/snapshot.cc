#include "engine/snapshot.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "model/maths.h"

namespace lockstep {
namespace {

constexpr std::array<char, 8> kMagic = {'L', 'O', 'C', 'K', 'S', 'N', 'A', 'P'};
constexpr uint32_t kFormatVersion = 1;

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

SnapshotWriter::SnapshotWriter(const Path& path, const SnapshotOwner& owner, int64_t position)
    : SummedFile(path) {
  const std::array header = {Header{kMagic, kFormatVersion, kArithmeticVersion,
                                    static_cast<uint64_t>(owner.revision), position,
                                    owner.fingerprint}};
  Write(BytesOf(header));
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
  demand(
      header.format == kFormatVersion,
      fmt::format("a snapshot of format {}; this build reads {}", header.format, kFormatVersion));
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
  demand(std::ssize(rest) == StateBytes(config, position_), "its size does not fit its position");
  for (const Piece& piece : StatePieces(config, position_)) {
    pieces_.push_back(rest.first(piece.bytes()));
    rest = rest.subspan(piece.bytes());
  }
}

}  // namespace lockstep
