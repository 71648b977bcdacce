#include "engine/engine.h"

#include <future>

#include "engine/test_engines.h"
#include "model/tap.h"

namespace lockstep {
namespace {

TEST(Engine, SequencesOnManyThreadsDoNotDisturbEachOther) {
  const Engine engine = SmallEngine();
  const auto step_by_step = [&](uint64_t seed) {
    Sequence sequence = engine.NewSequence();
    std::vector<float> logits;
    for (const int32_t token : SomeTokens(40, seed)) {
      logits = sequence.Feed({&token, 1}, Logits::kLast);
    }
    return logits;
  };
  std::array<std::future<std::vector<float>>, 3> jobs;
  for (size_t i = 0; i < jobs.size(); ++i)
    jobs[i] = std::async(std::launch::async, step_by_step, i);
  for (size_t i = 0; i < jobs.size(); ++i) {
    EXPECT_EQ(jobs[i].get(), engine.NewSequence().Feed(SomeTokens(40, i), Logits::kLast));
  }
}

TEST(Engine, ARefusedBlockLeavesTheSequenceAsItWas) {
  Sequence sequence = SmallEngine().NewSequence();
  sequence.WriteState(PlantedState(CheckpointOfShape("small")->config(), 4091, 0));
  const State before = sequence.ReadState();
  EXPECT_REFUSED(sequence.Feed(std::array{1, 2, 384}, Logits::kAll), "token 384 at position 4093");
  EXPECT_REFUSED(sequence.Feed(std::array{-1}, Logits::kAll), "outside the vocabulary");
  EXPECT_REFUSED(sequence.Feed({}, Logits::kAll), "at least one token");
  EXPECT_REFUSED(sequence.Feed(SomeTokens(6), Logits::kAll), "the context is full");
  EXPECT_REFUSED(sequence.WriteState({5, before.pieces}), "does not have this model's shape");
  EXPECT_TRUE(sequence.ReadState() == before);
  sequence.Feed(SomeTokens(5), Logits::kNone);
  EXPECT_EQ(sequence.position(), 4096);
}

TEST(Engine, RunningOutOfMemoryLeavesTheSequenceUsable) {
  Knobs knobs;
  knobs.prealloc_tokens = 0;
  const std::vector<int32_t> tokens = SomeTokens(200);
  const std::vector<float> expected = SmallEngine().NewSequence().Feed(tokens, Logits::kLast);
  for (const int64_t room : {0, 3000, 20'000, 500'000}) {
    MemoryLedger ledger;
    Sequence sequence = SmallEngine(knobs, ledger.seams()).NewSequence();
    sequence.Feed(std::span(tokens).first(11), Logits::kNone);
    ledger.limit = ledger.committed + room;
    EXPECT_REFUSED(sequence.Feed(std::span(tokens).subspan(11), Logits::kLast), "out of memory");
    ledger.limit = 1 << 30;
    EXPECT_EQ(sequence.Feed(std::span(tokens).subspan(11), Logits::kLast), expected);
  }
}

TEST(Engine, WorkingMemoryDependsOnTheChunkAlone) {
  const auto beyond_state = [](int64_t chunk, int64_t tokens) {
    Knobs knobs;
    knobs.prealloc_tokens = 0;
    knobs.chunk_tokens = chunk;
    MemoryLedger ledger;
    SmallEngine(knobs, ledger.seams()).NewSequence().Feed(SomeTokens(tokens), Logits::kLast);
    return ledger.committed - StateBytes(CheckpointOfShape("small")->config(), tokens);
  };
  EXPECT_EQ(beyond_state(16, 32), beyond_state(16, 400));
  EXPECT_GT(beyond_state(32, 32), beyond_state(16, 32));
}

// Scribbles over all that it is shown.
class Vandal final : public Tap {
 public:
  void See(const Site& site, std::span<float> values) override {
    if (site.stage == Stage::kLogits && site.index == refuse_at) Refuse("the tap gives up");
    std::ranges::fill(values, kNan);
    if (site.stage == Stage::kMoeOut) ++runs[site.layer];
  }
  void See(const Site& /*site*/, std::span<int32_t> values) override {
    std::ranges::fill(values, -5);
  }

  int64_t refuse_at = kNone;
  std::vector<int> runs = std::vector<int>(5);
};

TEST(Engine, TapsChangeNoLogitAndSeeOnlyTheWorkThatIsNeeded) {
  Knobs knobs;
  knobs.chunk_tokens = 9;
  const Engine engine = SmallEngine(knobs);
  Vandal tap;
  EXPECT_EQ(engine.NewSequence().Feed(SomeTokens(50), Logits::kLast, &tap),
            engine.NewSequence().Feed(SomeTokens(50), Logits::kLast));
  EXPECT_THAT(tap.runs, ElementsAre(50, 50, 15, 8, 1));
}

TEST(Engine, AFeedThatFailsMidwayIsTakenBack) {
  Knobs knobs;
  knobs.chunk_tokens = 4;
  for (const int64_t start : {20, 21}) {
    for (const int64_t count : {1, 2, 15}) {
      Sequence sequence = SmallEngine(knobs).NewSequence();
      sequence.Feed(SomeTokens(start), Logits::kNone);
      const State before = sequence.ReadState();
      Vandal tap;
      tap.refuse_at = start + count - 1;
      EXPECT_REFUSED(sequence.Feed(SomeTokens(count), Logits::kAll, &tap), "the tap gives up");
      EXPECT_TRUE(sequence.ReadState() == before) << start << " + " << count;
    }
  }
}

}  // namespace
}  // namespace lockstep
