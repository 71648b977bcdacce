// Replies with drafts and without, alone and in a crowd.
#include "engine/test_engines.h"

namespace lockstep {
namespace {

Knobs WithoutAStore() {
  Knobs knobs;
  knobs.anchors_per_prompt = 0;
  static const ScratchFolder empty;
  knobs.prefix_cache_dir = empty.path();
  knobs.threads = 1;
  return knobs;
}

Engine EngineOf(const std::string& shape, const Knobs& knobs, const Seams& seams = {}) {
  return {CheckpointOfShape(shape), knobs, Revision::k1017, seams};
}

GenerateOptions OptionsOf(uint64_t number) {
  // At a high temperature the draws decide most, so that many guesses stay.
  return {static_cast<int64_t>(9 + 5 * number),
          {std::array{0.0, 1.0, 100.0}[number % 3], 0, 1, number},
          std::vector<int32_t>{7}};
}

TEST(Scheduler, AReplyIsTheSameWithDraftsOrWithoutAndAloneOrInACrowd) {
  constexpr uint64_t kReplies = 6;
  const auto prompt_of = [](uint64_t number) {
    return SomeTokens(1 + 17 * static_cast<int64_t>(number), number);
  };
  const Engine plain = EngineOf("small", WithoutAStore());
  for (const int64_t chunk : {5, 2048}) {
    Knobs knobs = WithoutAStore();
    knobs.chunk_tokens = chunk;
    knobs.draft_confidence_percent = chunk == 5 ? 0 : 20;
    const Engine engine = EngineOf("small+draft", knobs);
    Scheduler scheduler(engine);
    std::vector<std::future<Generation>> replies;
    for (uint64_t i = 0; i < kReplies; ++i) {
      replies.push_back(scheduler.Add(prompt_of(i), OptionsOf(i)));
      scheduler.Step();
    }
    std::future<Generation> bad = scheduler.Add({384}, {});
    while (scheduler.Step()) {
    }
    EXPECT_REFUSED(bad.get(), "outside the vocabulary");
    int64_t accepted = 0;
    int64_t drafted = 0;
    for (uint64_t i = 0; i < kReplies; ++i) {
      Sequence stepped = plain.NewSequence();
      Sequence alone = engine.NewSequence();
      const Generation expected = stepped.Generate(prompt_of(i), OptionsOf(i));
      const Generation crowded = replies[i].get();
      EXPECT_EQ(crowded.tokens, expected.tokens);
      EXPECT_EQ(crowded.finish, expected.finish);
      EXPECT_EQ(alone.Generate(prompt_of(i), OptionsOf(i)).accepted, crowded.accepted);
      EXPECT_TRUE(alone.ReadState() == stepped.ReadState());
      accepted += crowded.accepted;
      drafted += crowded.drafted;
    }
    EXPECT_GT(accepted, 10);
    EXPECT_GT(drafted, accepted + 10);
  }
}

TEST(Scheduler, AReplyThatEndsAmongAcceptedGuessesLeavesTheStateOfSingleSteps) {
  GenerateOptions options = OptionsOf(2);
  for (size_t length = 1; length < 12; ++length) {
    options.progress = [length](const Generation& so_far) { return so_far.tokens.size() < length; };
    std::array sequences = {EngineOf("small", WithoutAStore()).NewSequence(),
                            EngineOf("small+draft", WithoutAStore()).NewSequence()};
    for (Sequence& sequence : sequences)
      EXPECT_EQ(sequence.Generate(SomeTokens(9), options).tokens.size(), length);
    EXPECT_TRUE(sequences[0].ReadState() == sequences[1].ReadState()) << length;
  }
}

TEST(Scheduler, TheKnobTurnsSpeculationOff) {
  Knobs knobs = WithoutAStore();
  knobs.draft_tokens = 0;
  EXPECT_EQ(
      EngineOf("small+draft", knobs).NewSequence().Generate(SomeTokens(9), OptionsOf(2)).drafted,
      0);
}

TEST(Scheduler, StepsSharePassesAndWaitForAtMostABlockOfALongPrompt) {
  std::vector<std::vector<int64_t>> passes;
  Seams seams;
  seams.pass = [&](std::span<BlockPlan> plans) {
    passes.emplace_back();
    for (const BlockPlan& plan : plans) passes.back().push_back(plan.length);
  };
  Knobs knobs = WithoutAStore();
  knobs.replay_block = 40;
  Scheduler scheduler(EngineOf("small", knobs, seams));
  const GenerateOptions options{30, {}, std::vector<int32_t>()};
  std::array replies = {scheduler.Add(SomeTokens(3), options),
                        scheduler.Add(SomeTokens(4), options), scheduler.Add(SomeTokens(900), {1}),
                        scheduler.Add(SomeTokens(700, 1), {1})};
  while (scheduler.Step()) {
  }
  ASSERT_GT(passes.size(), 30);
  int64_t blocks = 0;
  for (const std::vector<int64_t>& lengths : std::span(passes).first(30).subspan(1)) {
    EXPECT_THAT(lengths, testing::AnyOf(ElementsAre(1, 1), ElementsAre(40, 1, 1)));
    blocks += std::ssize(lengths) - 2;
  }
  // The prompts get on too, with about half of the work.
  EXPECT_EQ(blocks, 7);
  EXPECT_GT(passes[30].front(), 500);
  EXPECT_EQ(replies[2].get().computed, 900);
}

}  // namespace
}  // namespace lockstep
