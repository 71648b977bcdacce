#include "suites/probes/slot_probes.h"

#include "base/units.h"
#include "suites/probes/engram.h"
#include "suites/probes/marks.h"

namespace lockstep {
namespace {

constexpr int64_t kShortSlotText = 400;
constexpr int64_t kLongSlotText = 1760;

// Half of the pairs are marked, and the next seed marks the other half. So a rejected token and a
// neighbour's differ from the right one in their compressed rows and in their index keys.
TextMaker HalfMarkedText(const MarkTokens& tokens, int64_t length) {
  return [=](uint64_t seed) {
    MarkLayout layout{.angles = {25, 22, 17, 14, 11, 8, 5, 3}};
    Random random(0, "half of the pairs");
    for (const Range pairs : {Range{0, 250}, Range{kSlotProbeDropping / 2 - 4, 220}}) {
      for (int64_t i = 0; i < pairs.count; i += 2)
        layout.marked.insert(pairs[i] + static_cast<int64_t>((random.Bits() % 2 + seed) % 2));
    }
    return tokens.MakeText(seed, length, layout);
  };
}

// Batches and rollbacks most often harm the open group and the index keys.
std::string ExplainRowsOfSlot(const Evidence& evidence, const std::string& usual) {
  const auto [observation, row] = evidence.FirstWrong();
  if (row == nullptr) return usual;
  const auto ratio_of = [&](const Observation* o) {
    return evidence.config.layers[o->readout->layer].ratio;
  };
  const bool only_pairs =
      std::ranges::all_of(evidence.Wrong(), [&](const Observation* o) { return ratio_of(o) == 2; });
  if (only_pairs && row->block_start % 2 == 1 && row->position == row->block_start) {
    return fmt::format(
        "compressed row {} is made from a wrong open group, which should hold the first token of "
        "its pair{}",
        WithCommas(row->position / 2), LayersText(evidence));
  }
  if (usual.starts_with("the compressed rows in view are wrong") &&
      (row->position + 1) / ratio_of(observation) > evidence.config.index_topk)
    return "where top-k drops rows, the indexer picks wrong ones, as when it scores other index "
           "keys or too few" +
           LayersText(evidence);
  constexpr std::string_view kMissing = "is missing or wrong";
  const size_t at = usual.find(kMissing);
  if (at == std::string::npos ||
      (row->position + 1) / ratio_of(observation) <= evidence.config.index_topk)
    return usual;
  return std::string(usual).replace(at, kMissing.size(),
                                    "is not picked, as when its index key is stale, or is wrong");
}

}  // namespace

std::vector<Probe> SlotProbes(ProbeBuilder& builder) {
  const EngramWiring engram(builder);
  MarkWiring marks(builder, [](int64_t /*mark*/) { return TokenValues(); });
  std::vector groups = {marks.Window(), marks.CompressedRows(), marks.Pointer(), marks.RowAngles(),
                        engram.columns()};
  groups[1].explain = [usual = groups[1].explain](const Evidence& evidence) {
    return ExplainRowsOfSlot(evidence, usual(evidence));
  };
  const auto probe = [&](const char* suite, const char* name, int64_t length, Schedules schedules) {
    return Probe{.suite = suite,
                 .name = name,
                 .mechanism = kSlots,
                 .needs = kEveryMechanism & ~kMixing,
                 .groups = groups,
                 .text = HalfMarkedText(marks.tokens(), length),
                 .length = length,
                 .schedules = schedules};
  };
  return {probe("batch", "short sequences in a batch", kShortSlotText, Schedules::kShortBatches),
          probe("batch", "long sequences in a batch", kLongSlotText, Schedules::kLongBatches),
          probe("rollback", "the state after a rollback", kLongSlotText, Schedules::kRollbacks)};
}

}  // namespace lockstep
