// Sequences of different texts, lengths and parities that join a batch, leave it and change places.
#include <algorithm>
#include <numeric>

#include "model/random.h"
#include "suites/slot_schedules.h"

namespace lockstep {
namespace {

using Slots = std::vector<int64_t>;

Slots FirstSlots(const ScheduleSettings& settings, int64_t most) {
  Slots slots(std::min(most, settings.limits.slots));
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

Slots Shuffled(Slots slots, Random& random) {
  for (int64_t i = std::ssize(slots) - 1; i > 0; --i)
    std::swap(slots[i], slots[random.Below(i + 1)]);
  return slots;
}

void StepTogether(CaseBuilder& b, const Slots& slots, int64_t times = 1) {
  for (int64_t i = 0; i < times; ++i) {
    b.Batch([&] {
      for (const int64_t slot : slots) b.In(slot).Block(1, Logits::kLast);
    });
  }
}

// Over another text, as clean buffers would hide stale rows.
void StartSlot(CaseBuilder& b, int64_t slot, int64_t length) {
  b.In(slot)
      .Dirty(std::min<int64_t>(length + 2, 12), Logits::kLast)
      .Prefill(std::max<int64_t>(length, 1));
}

// A batch may have harmed a slot that was not in it.
void StepEachAlone(CaseBuilder& b, const Slots& slots) {
  for (const int64_t slot : slots) b.In(slot).Block(1, Logits::kLast).Block(1, Logits::kLast);
}

void TwoSequences(CaseBuilder& b) {
  b.In(0).Prefill(2).In(1).Prefill(1);
  StepTogether(b, {0, 1});
  StepTogether(b, {1, 0});
}

// A batch that comes a third time is the first to run as a graph that was captured before.
void EverySize(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t w = settings.window;
  const std::array<int64_t, kScheduleLimits.slots> lengths = {
      45, w - 4, 2, 53, w + 2, 1, 44, w / 2 + 1, 8, 2 * w - 5, 21, 3, 40, 11, 64, 7, 18};
  const Slots all = FirstSlots(settings, kScheduleLimits.slots);
  for (const int64_t slot : all) StartSlot(b, slot, lengths[slot]);
  Random random(settings.seed, "batches of every size");
  for (int64_t size = 1; size <= std::ssize(all); ++size) {
    if (size > 9 && size != 12 && size < std::ssize(all) - 1) continue;
    Slots members = Shuffled(all, random);
    members.resize(size);
    StepTogether(b, members, size <= 4 ? 3 : 1);
    // Twice, so that each changes its place at either parity.
    for (int turn = 0; turn < 2; ++turn) {
      std::rotate(members.begin(), members.begin() + 1, members.end());
      StepTogether(b, members);
    }
  }
  StepEachAlone(b, all);
}

void ResetsAndRestores(const ScheduleSettings& settings, CaseBuilder& b) {
  const Slots all = FirstSlots(settings, 4);
  // The last is idle from the first batch to the end, if there are enough.
  const Slots busy(all.begin(), all.end() - (all.size() > 3 ? 1 : 0));
  for (const int64_t slot : all)
    StartSlot(b, slot, std::array<int64_t, 4>{settings.window - 3, 48, 7, 55}[slot]);
  StepTogether(b, all);
  for (const int64_t slot : busy) {
    b.In(slot, std::ssize(all) + slot).Prefill(42 + slot);
    StepTogether(b, busy, 3);
  }
  for (const int64_t parity : settings.offers("snapshots") ? Slots{0, 1} : Slots()) {
    // Into another slot, which then has the same text, and later into its own.
    b.In(parity).Do(Step::Kind::kSave);
    StepTogether(b, busy, 2);
    b.In(1 - parity).Do(Step::Kind::kRestore);
    StepTogether(b, busy, 3);
    b.In(parity).Do(Step::Kind::kRestore);
    StepTogether(b, busy, 2);
    b.In(1 - parity, 8 + parity).Prefill(50 + parity);
  }
  StepEachAlone(b, all);
}

void GrowingNeighbours(const ScheduleSettings& settings, CaseBuilder& b) {
  Slots all = FirstSlots(settings, 3);
  for (const int64_t slot : all) b.In(slot).Prefill(2 + slot);
  StepTogether(b, all, 3);
  for (auto slot = all.rbegin(); slot != all.rend(); ++slot) {
    b.In(*slot).Prefill(settings.dropping + 3 + 37 * *slot);
    StepTogether(b, all, 4);
  }
  for (int turn = 0; turn < 6; ++turn) {
    std::rotate(all.begin(), all.begin() + 1, all.end());
    StepTogether(b, all);
  }
  // The long ones take each end of the largest batch.
  Slots crowd = FirstSlots(settings, kScheduleLimits.slots);
  for (const int64_t slot : std::span(crowd).subspan(all.size())) b.In(slot).Prefill(slot);
  StepTogether(b, crowd, 2);
  std::ranges::reverse(crowd);
  StepTogether(b, crowd, 2);
}

void BlocksTogether(const ScheduleSettings& settings, int64_t from, CaseBuilder& b) {
  const Slots all = FirstSlots(settings, from == 0 ? 5 : 3);
  Random random(settings.seed, "several blocks");
  for (const int64_t slot : all) {
    from == 0 ? b.In(slot).Dirty(9, Logits::kLast).Begin() : b.In(slot).Prefill(from + 21 * slot);
  }
  const std::array logits = {b.block_logits(), b.block_logits(), Logits::kLast, Logits::kNone};
  for (int64_t round = 0; round < 8; ++round) {
    Slots members = Shuffled(all, random);
    if (round > 0) members.resize(random.Between(2, std::ssize(all)));
    b.Batch([&] {
      for (const int64_t slot : members) {
        // Each slot has one block that is longer than the ring, and one pass has two of those.
        const bool longer = from == 0 && std::max<int64_t>(slot, 1) == round;
        const int64_t size = std::array{1, 1, 2, 3, 4, 7, 16, 21}[random.Below(8)];
        b.In(slot).Block(longer ? settings.window + 1 + slot : size, logits[random.Below(4)]);
      }
    });
  }
  for (int repeat = 0; repeat < 3; ++repeat) {
    b.Batch([&] {
      for (const int64_t slot : all) b.In(slot).Block(3 + slot);
    });
  }
  // A new prompt joins the others' steps, at each end of the batch.
  for (const int64_t newcomer : from == 0 ? Slots{all.back(), 0} : Slots()) {
    b.In(newcomer, std::ssize(all) + newcomer).Begin();
    b.Batch([&] {
      for (const int64_t slot : all) b.In(slot).Block(slot == newcomer ? 45 : 1);
    });
  }
  if (from > 0) {
    b.Batch([&] {
      for (const int64_t slot : all) b.In(slot).Block(171 + slot, Logits::kLast);
    });
  }
  StepEachAlone(b, all);
}

}  // namespace

std::vector<Schedule> BatchSchedules(const ScheduleSettings& settings) {
  const std::string steps = "batched steps";
  std::vector<Schedule> schedules = {
      {steps, "two sequences", Schedule::kBrief, {"slots"}, TwoSequences},
      {steps,
       "batches of every size",
       Schedule::kShort,
       {"slots"},
       std::bind_front(EverySize, settings)},
      {"slots",
       "resets and restores of one slot while the others live",
       Schedule::kShort,
       {"slots"},
       std::bind_front(ResetsAndRestores, settings)},
      {steps,
       "a batch whose sequences grow past top-k one by one",
       Schedule::kLong,
       {"slots"},
       std::bind_front(GrowingNeighbours, settings)}};
  if (!settings.offers("ragged")) return schedules;
  schedules.push_back({"ragged",
                       "several blocks in one pass",
                       Schedule::kShort,
                       {"slots", "blocks"},
                       std::bind_front(BlocksTogether, settings, 0)});
  schedules.push_back({"ragged",
                       "several blocks in one pass, past top-k",
                       Schedule::kLong,
                       {"slots", "blocks"},
                       std::bind_front(BlocksTogether, settings, settings.dropping)});
  return schedules;
}

}  // namespace lockstep
