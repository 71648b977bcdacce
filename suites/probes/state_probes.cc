#include "suites/probes/state_probes.h"

#include <algorithm>
#include <bit>

#include "suites/probes/checkpoints.h"
#include "suites/probes/experts.h"

namespace lockstep {
namespace {

constexpr uint32_t kStateNeeds = kHead | kWriting | kAttention;
constexpr int64_t kNearLength = 516;  // Holds a block of 512 from an odd position.

// With 6 experts a token, that is more than 2^16 rows, and no multiple of a tile.
constexpr int64_t kLongBlock = 12289;
constexpr int64_t kRingsLength = 4800;

// Beyond this, only some positions are compared, to save memory.
constexpr int64_t kAllPositionsUpTo = 1 << 17;

ReadoutGroup ThinnedFarOut(ReadoutGroup group, int64_t length) {
  for (Readout& readout : group.readouts) {
    readout.where = [length, where = readout.where](const Text& text, int64_t p) {
      const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(p + 512));
      return (p < kAllPositionsUpTo || p % 64 < 4 || p < power + 2048 || p > length - 2048) &&
             (!where || where(text, p));
    };
  }
  return group;
}

}  // namespace

StateProbes::StateProbes(MarkWiring& marks, ReadoutGroup engram, ReadoutGroup experts)
    : tokens_(marks.tokens()),
      most_pairs_(marks.MostSpecialPairs()),
      window_(marks.Window()),
      rows_(marks.CompressedRows()),
      pointer_(marks.Pointer()),
      angles_(marks.RowAngles()),
      markers_(marks.Markers()),
      engram_(std::move(engram)),
      experts_(std::move(experts)) {
  experts_.explain = ExplainRoutedInLongBlock;
}

Probe StateProbes::Near(std::string suite, std::string name, Mechanism mechanism, uint32_t needs,
                        std::vector<ReadoutGroup> groups) const {
  MarkLayout layout{.angles = {131, 120, 111, 105, 85, 64, 30, 9}};
  // Later positions would rely on the indexer.
  for (ReadoutGroup& group : groups) {
    for (Readout& readout : group.readouts) {
      readout.where = [where = readout.where](const Text& text, int64_t p) {
        return p < kReleasedPicks && (!where || where(text, p));
      };
    }
  }
  for (int64_t pair = 0; pair < std::min(most_pairs_, kNearLength / 2); ++pair)
    layout.marked.insert(pair);
  return {.suite = std::move(suite),
          .name = std::move(name),
          .mechanism = mechanism,
          .needs = needs,
          .groups = std::move(groups),
          .text = [layout, tokens = tokens_](
                      uint64_t seed) { return tokens.MakeText(seed, kNearLength, layout); },
          .length = kNearLength,
          .focus = 201,
          .schedules = Schedules::kState};
}

Probe StateProbes::Sparse(std::string suite, std::string name, std::vector<ReadoutGroup> groups,
                          int64_t focus, int64_t length, Schedules schedules) const {
  const auto text = [=, tokens = tokens_, most = most_pairs_](uint64_t seed) {
    const int64_t last = focus / 2;
    // Slow pairs need a long way to turn, and the fast ones lie past the focus.
    MarkLayout layout{
        .marked = {0, 1, 2},
        .angles = {last + 5, last - 9, last / 5, last / 9, 47, 38, 21, 5},
        .markers = {last + 7, last + 10, last + 13, last - 14, last / 2 + 7, last / 5 + 3, 50}};
    const auto mark_around = [&](int64_t pair, int64_t reach) {
      for (int64_t i = pair - reach; i <= pair + reach; ++i) layout.marked.insert(i);
    };
    for (int64_t pair = 256; pair < last; pair *= 2) mark_around(pair, 3);
    mark_around(last, 30);
    Random random(seed, "marked pairs");
    const int64_t room = most - std::ssize(layout.angles) - std::ssize(layout.markers);
    while (std::ssize(layout.marked) < std::min(room, length / 4))
      layout.marked.insert(random.Below(length / 2));
    return tokens.MakeText(seed, length, layout);
  };
  return {.suite = std::move(suite),
          .name = std::move(name),
          .mechanism = kRows,
          .needs = kEveryMechanism & ~kMixing,
          .groups = std::move(groups),
          .text = text,
          .length = length,
          .focus = focus,
          .schedules = schedules};
}

Probe StateProbes::Window(int64_t longest_block) const {
  Probe probe = Near("window", "the window rows", kWindow, kStateNeeds, {});
  probe.groups = {window_};
  probe.length = std::max(kNearLength, longest_block + 2);
  probe.focus = 226;
  probe.text = [tokens = tokens_, length = probe.length](uint64_t seed) {
    return tokens.MakeText(seed, length, {});
  };
  return probe;
}

Probe StateProbes::CompressedRows() const {
  return Near("rows", "the compressed rows", kRows, kStateNeeds | kWindow, {rows_});
}

Probe StateProbes::Rotations() const {
  return Near("rope", "the angles of queries and rows", kRope,
              kStateNeeds | kWindow | kSoftmax | kRows, {pointer_, angles_});
}

Probe StateProbes::Engram() const {
  Probe probe = Near("engram", "engram's table rows", kEngram, kHead, {engram_});
  // Only engram is read, so any marks will do, and there are tokens of many classes.
  probe.text = ShuffledText(tokens_.tokens, probe.length);
  return probe;
}

Probe StateProbes::Prompts(bool twin) const {
  constexpr const char* kFirst = "prompts";
  Probe probe = Near("prefix", twin ? "the same prompts on other weights" : kFirst, kRows,
                     kStateNeeds | kWindow | kEngram, {window_, rows_, engram_});
  probe.schedules = twin ? Schedules::kPrompts : Schedules::kPromptsAndRestart;
  if (twin) probe.follows = kFirst;
  return probe;
}

Probe StateProbes::Restart() const {
  return Sparse("snapshot", "the whole state", {window_, rows_, engram_}, 1200, 1400,
                Schedules::kRestart);
}

Probe StateProbes::LongBlock(int64_t context) const {
  ReadoutGroup pointer = pointer_;
  pointer.readouts.erase(pointer.readouts.begin() + 2, pointer.readouts.end() - 2);
  const int64_t block = std::min(kLongBlock, context + 27);
  return Sparse("capacity", "a long block", {window_, rows_, experts_, engram_, pointer},
                block + 20, block + 100, Schedules::kLongBlock);
}

Probe StateProbes::Rings(int64_t context) const {
  const int64_t length = std::min(kRingsLength, context + kFarOverrun);
  Probe probe = Sparse("snapshot", "saves all around a ring", {window_, rows_}, length / 2, length,
                       Schedules::kRings);
  probe.mechanism = kWindow;
  return probe;
}

Probe StateProbes::Far(int64_t context) const {
  const int64_t length = std::min(context + kFarOverrun, int64_t{1} << 20);
  std::vector groups = {window_, rows_, pointer_, angles_, markers_};
  for (ReadoutGroup& group : groups) group = ThinnedFarOut(std::move(group), length);
  return Sparse("capacity", "far positions", std::move(groups), std::min(context, length - 64),
                length, Schedules::kFar);
}

Probe IndexRotationProbe(MarkWiring& marks, int64_t picks) {
  const int64_t first = picks + 100;
  // A wrong YaRN shows in the slow pairs only after so many tokens.
  const int64_t length = 2 * first + 2400;
  const auto text = [=, tokens = marks.tokens()](uint64_t seed) {
    MarkLayout layout;
    const auto shift = static_cast<int64_t>(seed % 3);
    for (int64_t i = 0; i < kCodeChannels.count; ++i)
      layout.markers.push_back(i < 4 ? first + 3 * i + shift : first - 80 + 9 * i + shift);
    return tokens.MakeText(seed, length, layout);
  };
  return {.suite = "rope",
          .name = "the angles of index queries and keys",
          .mechanism = kRope,
          .needs = kStateNeeds | kRows | kPicks,
          .groups = {marks.Markers()},
          .text = text,
          .length = length,
          .focus = 2 * first,
          .schedules = Schedules::kState};
}

}  // namespace lockstep
