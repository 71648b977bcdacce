#include "engine/prefix_cache.h"

#include "engine/test_stores.h"

namespace lockstep {
namespace {

TEST(Anchors, LieAStrideApartFromTheGuardBack) {
  EXPECT_THAT(AnchorPositions({}, 64244, {}), ElementsAre(60916, 61940, 62964, 63988));
  EXPECT_THAT(AnchorPositions({}, 65514, {64244, 64244, 63988}), ElementsAre(64234, 65258));
  EXPECT_THAT(AnchorPositions({}, 1400, {9000, 700, 0}), ElementsAre(120, 700, 1144));
  EXPECT_THAT(AnchorPositions({}, 100, {}), ElementsAre(99));
  EXPECT_THAT(AnchorPositions({}, 1, {}), IsEmpty());
}

using PrefixCache = StoreTest;

TEST_F(PrefixCache, AGrowingConversationReplaysItsEndAndLogsIt) {
  EXPECT_EQ(Ask(SomeTokens(2400)), 0);
  EXPECT_THAT(log_,
              AllOf(HasSubstr("[prefix-tmpfs] LOAD-DONE entries=0 ram=0.000MiB"),
                    HasSubstr("[prefix-cache] MISS old=0 new=2,400 lcp=0\n"),
                    HasSubstr("[prefix-snapshot] SAVE slots=5 size="),
                    HasSubstr("[prefix-tmpfs] SAVE anchor=2,144"),
                    HasSubstr("[prefill-bench] mode=cold new=2,400 reused=0 total=2,400 time=")));
  const auto before = Files();
  knobs_.replay_block = 200;
  EXPECT_EQ(Ask(SomeTokens(2500)), 2144);
  EXPECT_THAT(
      log_,
      AllOf(
          HasSubstr("LOAD-DONE entries=6 "),
          HasSubstr("[prefix-cache] LCP-HIT old=2,400 new=2,500 lcp=2,400 base=2,144 replay=356\n"),
          HasSubstr("[prefix-replay-block] done=300/356 block=200 tok_s="),
          HasSubstr("[prefill-bench] mode=replay new=356 reused=2,144 total=2,500 time=")));
  EXPECT_EQ(Files().size(), before.size() + 2);  // An anchor and a prompt, and no page.
}

TEST_F(PrefixCache, ASharedSystemPromptHitsFromTheThirdConversationOn) {
  knobs_.anchors_per_prompt = 1;
  for (const int64_t system : {1024, 1501}) {
    const Tokens trunk = SomeTokens(system, system);
    EXPECT_EQ(Ask(Branch(trunk, system, 2600, 1)), 0);
    EXPECT_EQ(Ask(Branch(trunk, system, 2000, 2)), 0);
    EXPECT_EQ(Ask(Branch(trunk, system, system + 1, 3)), system);
  }
}

TEST_F(PrefixCache, AnchorsOfAColdPrefillAreWholeThoughLateLayersAreSkipped) {
  checkpoint_ = CheckpointOfShape("small");
  knobs_.anchor_stride = 51;
  knobs_.guard_tokens = 30;
  const Tokens trunk = SomeTokens(240);
  Ask(trunk);
  for (const int64_t anchor : {57, 108, 159, 210})
    EXPECT_EQ(Ask(Branch(trunk, anchor, anchor + 1, 1)), anchor);
}

TEST_F(PrefixCache, WithoutAGuardARepeatComputesOneToken) {
  knobs_.guard_tokens = 0;
  Ask(SomeTokens(1024));
  EXPECT_EQ(Ask(SomeTokens(1024)), 1023);
  EXPECT_EQ(Ask(SomeTokens(1025)), 1024);
}

TEST_F(PrefixCache, OtherWeightsNeverHit) {
  Ask(SomeTokens(300));
  checkpoint_ = CheckpointOfShape("least", 1);
  EXPECT_EQ(Ask(SomeTokens(300)), 0);
}

TEST_F(PrefixCache, ARefusedPromptLeavesTheSequenceAsItWas) {
  Sequence sequence = Start();
  sequence.Feed(SomeTokens(5), Logits::kNone);
  EXPECT_REFUSED(sequence.Prompt(std::array{1, 999}), "outside the vocabulary");
  EXPECT_EQ(sequence.position(), 5);
}

TEST_F(PrefixCache, CanBeToldToStoreNothing) {
  knobs_.anchors_per_prompt = 0;
  Ask(SomeTokens(300));
  EXPECT_THAT(Files(), IsEmpty());
}

}  // namespace
}  // namespace lockstep
