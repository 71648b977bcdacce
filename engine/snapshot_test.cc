#include <numeric>

#include "engine/test_engines.h"

namespace lockstep {
namespace {

class SnapshotTest : public testing::Test {
 protected:
  SnapshotTest() {
    std::vector<int32_t> tokens(23);
    std::iota(tokens.begin(), tokens.end(), 100);
    sequence_.Feed(tokens, Logits::kNone);
    sequence_.Save(path_);
  }

  ScratchFolder scratch_;
  Path path_ = scratch_.path() / "snapshot";
  Sequence sequence_ = SmallEngine().NewSequence();
};

TEST_F(SnapshotTest, Format1StillOpens) {
  Sequence other = SmallEngine().NewSequence();
  other.Restore(TestData("small-23.format-1.snapshot"));
  EXPECT_TRUE(other.ReadState() == sequence_.ReadState());
}

TEST_F(SnapshotTest, SaveRestoreSaveGivesTheSameBytesAndNoSpareCapacity) {
  Sequence other = SmallEngine().NewSequence();
  other.Feed(SomeTokens(60), Logits::kNone);
  other.Restore(path_);
  EXPECT_EQ(other.Save(scratch_.path() / "again"),
            StateBytes(CheckpointOfShape("small")->config(), 23) + 64);
  EXPECT_EQ(ContentOf(scratch_.path() / "again"), ContentOf(path_));
}

TEST_F(SnapshotTest, DamageAnywhereIsRefusedBeforeTheStateIsTouched) {
  const std::string whole = ContentOf(path_);
  sequence_.Feed(SomeTokens(10), Logits::kNone);
  const State before = sequence_.ReadState();
  for (size_t at = 0; at < whole.size(); at += at < 64 || at + 64 > whole.size() ? 1 : 41) {
    std::string flipped = whole;
    flipped[at] ^= 0x10;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      OverwrittenFile(path_).Write({BytesOf(damaged)});
      EXPECT_REFUSED(sequence_.Restore(path_), path_.string());
    }
  }
  EXPECT_TRUE(sequence_.ReadState() == before);
}

TEST_F(SnapshotTest, BelongsToItsWeightsAndRevision) {
  const Engine other_weights(CheckpointOfShape("small", 1)->folder());
  EXPECT_REFUSED(other_weights.NewSequence().Restore(path_), "another checkpoint");
  const Engine original(CheckpointOfShape("small")->folder(), {}, Revision::kOriginal);
  EXPECT_REFUSED(original.NewSequence().Restore(path_), "another revision");
}

}  // namespace
}  // namespace lockstep
