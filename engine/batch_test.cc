// Several sequences in a pass, rollback, and the draft head's part of the state.
#include <numeric>

#include "engine/test_engines.h"
#include "model/tap.h"

namespace lockstep {
namespace {

// Counts what an engine asks of its back end.
struct Traffic {
  int64_t products = 0;
  int64_t downloaded_bytes = 0;
  int64_t captures = 0;

  Seams seams() {
    Seams seams;
    seams.backend = [this](std::unique_ptr<Backend> inner) {
      return std::make_unique<Counter>(std::move(inner), *this);
    };
    return seams;
  }

 private:
  class Counter final : public BackendWrapper {
   public:
    Counter(std::unique_ptr<Backend> inner, Traffic& traffic)
        : BackendWrapper(std::move(inner)), traffic_(traffic) {}
    void Run(const op::Op& operation) override {
      if (std::holds_alternative<op::Product>(operation) ||
          std::holds_alternative<op::ExpertProduct>(operation))
        ++traffic_.products;
      BackendWrapper::Run(operation);
    }
    void Download(const void* from, std::span<uint8_t> host) override {
      traffic_.downloaded_bytes += std::ssize(host);
      BackendWrapper::Download(from, host);
    }
    std::unique_ptr<Graph> Capture(const std::function<void()>& pass) override {
      ++traffic_.captures;
      return inner().Capture(pass);
    }

   private:
    Traffic& traffic_;
  };
};

Engine DraftingEngine(const Knobs& knobs = {}, const Seams& seams = {}, uint64_t seed = 0) {
  return {CheckpointOfShape("small+draft", seed), knobs, Revision::k1017, seams};
}

TEST(Batch, SendsAllRowsThroughEachWeightOnceAndIsCapturedOnce) {
  Traffic traffic;
  const Engine engine = SmallEngine({}, traffic.seams());
  const std::vector<int32_t> tokens = SomeTokens(5);
  engine.NewSequence().Feed(tokens, Logits::kAll);
  const int64_t alone = std::exchange(traffic.products, 0);
  std::array sequences = {engine.NewSequence(), engine.NewSequence(), engine.NewSequence()};
  const std::array entries = {
      BatchEntry{sequences.data(), std::span(tokens).first(1), Logits::kLast},
      BatchEntry{&sequences[1], tokens, Logits::kNone},
      BatchEntry{&sequences[2], tokens, Logits::kAll}};
  engine.FeedBatch(entries);
  EXPECT_EQ(traffic.products, alone);
  for (int i = 0; i < 4; ++i) engine.FeedBatch(entries);
  EXPECT_EQ(traffic.captures, 1);
  // A graph must not outlive a sequence that is in it, whose successor may get the same addresses.
  sequences[1] = engine.NewSequence();
  for (int i = 0; i < 2; ++i) engine.FeedBatch(entries);
  EXPECT_EQ(traffic.captures, 2);
}

TEST(Batch, ARefusalChangesNoSequence) {
  const Engine engine = SmallEngine();
  Sequence first = engine.NewSequence();
  Sequence second = engine.NewSequence();
  Sequence foreign = SmallEngine().NewSequence();
  const std::vector<int32_t> tokens = SomeTokens(11);
  first.Feed(tokens, Logits::kNone);
  const State before = first.ReadState();
  const auto beside = [&](Sequence* other, std::span<const int32_t> its_tokens) {
    engine.FeedBatch(std::array{BatchEntry{&first, tokens, Logits::kAll},
                                BatchEntry{other, its_tokens, Logits::kAll}});
  };
  EXPECT_REFUSED(beside(&first, tokens), "entry 1: its sequence comes twice");
  EXPECT_REFUSED(beside(&foreign, tokens), "its own engine");
  EXPECT_REFUSED(beside(&second, std::array{384}),
                 "entry 1: token 384 at position 0 is outside the vocabulary");
  EXPECT_TRUE(first.ReadState() == before);
  EXPECT_EQ(second.position(), 0);
}

TEST(Rollback, DownloadsNothingButTheLogits) {
  Traffic traffic;
  Sequence sequence = DraftingEngine({}, traffic.seams()).NewSequenceWithRollback(5);
  sequence.Feed(SomeTokens(41), Logits::kNone);
  traffic.downloaded_bytes = 0;
  const std::vector<float> logits = sequence.Feed(SomeTokens(6), Logits::kAll);
  sequence.Rollback(5);
  EXPECT_EQ(traffic.downloaded_bytes, std::ssize(BytesOf(logits)));
  EXPECT_EQ(sequence.position(), 42);
}

TEST(Rollback, TakesOnlyWhatTheLatestFeedLeftWhole) {
  EXPECT_REFUSED(SmallEngine().NewSequenceWithRollback(kMaxReject + 1), "max_reject");
  Sequence sequence = SmallEngine().NewSequenceWithRollback(4);
  sequence.Feed(SomeTokens(20), Logits::kLast);
  EXPECT_REFUSED(sequence.Rollback(1), "with all its logits");
  const State before = sequence.ReadState();
  sequence.Feed(SomeTokens(3), Logits::kAll);
  EXPECT_REFUSED(sequence.Rollback(4), "only up to 3");
  EXPECT_REFUSED(sequence.Rollback(-1), "only up to 3");
  sequence.Rollback(2);
  EXPECT_REFUSED(sequence.Rollback(2), "only up to 1");
  sequence.Rollback(1);
  EXPECT_TRUE(sequence.ReadState() == before);
  sequence.Feed(SomeTokens(9), Logits::kAll);
  EXPECT_REFUSED(sequence.Rollback(5), "only up to 4");
}

TEST(DraftRows, AFeedThatFailsMidwayLeavesThemAsTheyWere) {
  class GivesUp final : public Tap {
   public:
    void See(const Site& site, std::span<float> /*values*/) override {
      if (site.index == 44) Refuse("the tap gives up");
    }
    void See(const Site& /*site*/, std::span<int32_t> /*values*/) override {}
  } tap;
  Knobs knobs;
  knobs.chunk_tokens = 4;
  for (const int64_t start : {21, 37, 40}) {
    Sequence sequence = DraftingEngine(knobs).NewSequence();
    sequence.Feed(SomeTokens(start), Logits::kNone);
    const State before = sequence.ReadState();
    EXPECT_REFUSED(sequence.Feed(SomeTokens(45 - start), Logits::kAll, &tap), "gives up");
    EXPECT_TRUE(sequence.ReadState() == before);
    EXPECT_EQ(sequence.ReadState().draft_rows, before.draft_rows);
  }
}

TEST(DraftRows, GoThroughASnapshotOnlyToTheSameDraftHead) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "snapshot";
  Sequence saved = DraftingEngine().NewSequence();
  saved.Feed(SomeTokens(23), Logits::kNone);
  saved.Save(path);
  Json other_shape = WithDraftHead(Shape("small"));
  other_shape["dspark_target_layer_ids"] = {1, 4};
  WriteSynthetic(other_shape, 0, scratch.path() / "other");
  for (const auto& [engine, same] : {std::pair{DraftingEngine(), true},
                                     {SmallEngine(), false},
                                     {Engine(scratch.path() / "other"), false}}) {
    Sequence restored = engine.NewSequence();
    restored.Feed(SomeTokens(30, 1), Logits::kNone);
    restored.Restore(path);
    EXPECT_TRUE(restored.ReadState() == saved.ReadState());
    EXPECT_EQ(restored.ReadState().draft_rows,
              same ? saved.ReadState().draft_rows : std::vector<uint8_t>());
  }
}

TEST(DraftRows, AfterASnapshotOfFormat1AreThoseFedSince) {
  std::vector<int32_t> text(23 + 8);
  std::iota(text.begin(), text.end(), 100);
  const Engine engine = DraftingEngine();
  Sequence restored = engine.NewSequence();
  restored.Feed(SomeTokens(40), Logits::kNone);
  restored.Restore(TestData("small-23.format-1.snapshot"));
  for (size_t fed = 23; fed <= text.size(); ++fed) {
    if (fed > 23) restored.Feed(std::span(text).subspan(fed - 1, 1), Logits::kNone);
    Sequence whole = engine.NewSequence();
    whole.Feed(std::span(text).first(fed), Logits::kNone);
    // The window has 8 rows.
    EXPECT_EQ(restored.MakeDraft(5).logits == whole.MakeDraft(5).logits, fed == text.size()) << fed;
  }
}

}  // namespace
}  // namespace lockstep
