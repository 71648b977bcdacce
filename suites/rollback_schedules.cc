// Blocks that are taken back in part, as when a draft is verified.
#include <algorithm>
#include <set>

#include "model/random.h"
#include "suites/slot_schedules.h"

namespace lockstep {
namespace {

constexpr int64_t kMostGuesses = kScheduleLimits.max_reject;

// A rejected token's index key shows only once top-k drops rows, and its place in a ring only as
// the ring turns.
void GoOnUntilAllShows(const ScheduleSettings& settings, CaseBuilder& b) {
  b.Feed(1, Logits::kAll).Feed(1, Logits::kAll).Feed(settings.window + 2, Logits::kAll);
  b.Feed(settings.dropping - b.offset(), Logits::kLast).Feed(5, Logits::kAll);
}

// Every number of guesses with every count accepted, at both parities, between two positions.
void EveryDepth(const ScheduleSettings& settings, int64_t begin, int64_t limit, CaseBuilder& b) {
  Random random(settings.seed, "every depth");
  std::vector<std::pair<int64_t, int64_t>> rounds;
  for (int64_t guesses = 1; guesses <= kMostGuesses; ++guesses) {
    for (int64_t accepted = std::max<int64_t>(guesses - settings.limits.max_reject, 0);
         accepted <= guesses; ++accepted)
      rounds.insert(rounds.begin() + random.Between(0, std::ssize(rounds)), {guesses, accepted});
  }
  std::array pending = {rounds, rounds};  // By parity.
  b.Prefill(begin);
  while (!pending[0].empty() || !pending[1].empty()) {
    auto& next = pending[b.offset() % 2];
    if (next.empty()) {
      b.Feed(1, Logits::kAll);
    } else if (b.offset() + next.back().first >= limit) {
      b.Feed(2, Logits::kAll).Prefill(begin);
    } else {
      b.Verify(next.back().first, next.back().second);
      next.pop_back();
    }
  }
  GoOnUntilAllShows(settings, b);
}

// Rejected tokens lie across each border, by every distance.
void AcrossBorders(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t depth = settings.limits.max_reject;
  b.Prefill(1);
  for (const int64_t border : std::set{settings.window, 2 * settings.window, settings.all_picked,
                                       2 * settings.all_picked}) {
    b.Feed(border - depth - 1 - b.offset(), Logits::kLast);
    while (b.offset() < border + 2) b.Verify(depth, 0);
    b.Feed(1, Logits::kAll);
  }
  GoOnUntilAllShows(settings, b);
}

// The logits of these rejected tokens are known, as they are the text's own.
void LongBlocksAndSnapshots(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t depth = settings.limits.max_reject;
  b.Begin().Verify(depth, 0);
  for (const int64_t size : {depth + 2, settings.window + depth + 3, 2 * depth + 1}) {
    b.Add({.kind = Step::Kind::kFeed, .count = size, .logits = Logits::kAll, .reject = depth});
    b.Feed(1, Logits::kAll).Verify(size, size - depth);
  }
  for (int parity = 0; parity < 2 && settings.offers("snapshots"); ++parity) {
    b.Verify(depth, 0).Do(Step::Kind::kSave).Dirty(13, Logits::kLast).Do(Step::Kind::kRestore);
    b.Verify(depth, 0).Feed(3, Logits::kAll);
  }
}

// Without 'ragged', each slot verifies alone, and then they step together.
void InBatches(const ScheduleSettings& settings, CaseBuilder& b) {
  const int64_t slots = std::min<int64_t>(settings.limits.slots, 4);
  const std::array<int64_t, 4> lengths = {44, std::max<int64_t>(settings.window - 9, 1), 3,
                                          settings.dropping + 1};
  for (int64_t slot = 0; slot < slots; ++slot) b.In(slot).Prefill(lengths[slot]);
  Random random(settings.seed, "rollbacks in batches");
  for (int64_t round = 0; round < 14; ++round) {
    // At first they keep their places and sizes, as an engine with graphs does.
    const bool steady = round < 4;
    const auto verify_all = [&] {
      for (int64_t i = 0; i < slots; ++i) {
        const int64_t guesses = steady ? std::min<int64_t>(5, settings.limits.max_reject)
                                       : random.Between(0, settings.limits.max_reject);
        const int64_t accepted = random.Between(0, guesses);
        b.In((i + (steady ? 0 : round)) % slots);
        if (round % 5 != 4) {
          b.Verify(guesses, accepted);
          continue;
        }
        // The logits of these rejected tokens are known, so an engine cannot skip them.
        b.Add({.kind = Step::Kind::kFeed,
               .count = guesses + 1,
               .logits = Logits::kAll,
               .reject = guesses - accepted});
      }
    };
    settings.offers("ragged") ? void(b.Batch(verify_all)) : verify_all();
    if (settings.offers("ragged") && round % 3 != 1) continue;
    b.Batch([&] {
      for (int64_t slot = slots - 1; slot >= 0; --slot) b.In(slot).Feed(1, Logits::kLast);
    });
  }
  // A larger batch, in which every other sequence loses all its guesses.
  const int64_t crowd =
      settings.offers("ragged") ? std::min<int64_t>(settings.limits.slots, 10) : slots;
  const int64_t depth = settings.limits.max_reject;
  for (int64_t slot = slots; slot < crowd; ++slot) b.In(slot).Prefill(slot);
  for (int64_t round = 0; round < 2 && settings.offers("ragged"); ++round) {
    b.Batch([&] {
      for (int64_t slot = 0; slot < crowd; ++slot)
        b.In(slot).Verify(depth, (slot + round) % 2 * depth / 2);
    });
  }
  for (int64_t slot = 0; slot < crowd; ++slot) b.In(slot).Feed(3, Logits::kAll);
  GoOnUntilAllShows(settings, b.In(1));
}

}  // namespace

std::vector<Schedule> RollbackSchedules(const ScheduleSettings& settings) {
  const std::vector<const char*> needs = {"rollback", "blocks", "all_logits"};
  const auto brief = [depth = std::min<int64_t>(settings.limits.max_reject, 2)](CaseBuilder& b) {
    b.Prefill(2).Verify(depth, 0).Verify(depth, 0).Feed(2, Logits::kAll);
  };
  std::vector<Schedule> schedules = {
      {"rollback", "at both parities", Schedule::kBrief, needs, brief}};
  const auto every_depth = [&](const std::string& where, int64_t begin, int64_t limit) {
    if (limit - begin < kMostGuesses + 3) return;
    schedules.push_back({"rollback", "every depth, " + where, Schedule::kLong, needs,
                         std::bind_front(EveryDepth, settings, begin, limit)});
  };
  every_depth("before the ring wraps or top-k drops rows", 1,
              std::min(settings.window, settings.all_picked));
  every_depth("after the ring wraps, before top-k drops rows", settings.window + 1,
              settings.all_picked);
  every_depth("after top-k drops rows, before the ring wraps", settings.dropping, settings.window);
  every_depth("after the ring wraps and top-k drops rows",
              std::max(settings.window + 1, settings.dropping), kMaxContext);
  schedules.push_back({"borders", "across the end of the ring and of top-k", Schedule::kLong, needs,
                       std::bind_front(AcrossBorders, settings)});
  schedules.push_back({"long blocks", "in long blocks, and around a snapshot", Schedule::kLong,
                       needs, std::bind_front(LongBlocksAndSnapshots, settings)});
  if (settings.offers("slots") && settings.limits.slots > 1) {
    schedules.push_back({"in batches", "different counts in several slots", Schedule::kLong, needs,
                         std::bind_front(InBatches, settings)});
  }
  return schedules;
}

}  // namespace lockstep
