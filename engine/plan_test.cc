#include "engine/plan.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(Plan, ABlockFromAnOddStartClosesOnePairAndOpensAnother) {
  const BlockPlan plan = PlanBlock(CheckpointOfShape("small")->config(), {7, 4, 11, 7});
  const SourcePlan& pairs = plan.sources[0];
  EXPECT_THAT(pairs.visible, ElementsAre(4, 4, 5, 5));
  EXPECT_THAT(pairs.members, ElementsAre(~0, 0, 1, 2));
  EXPECT_THAT(pairs.rows, ElementsAre(3, 4));
  EXPECT_THAT(pairs.row_positions, ElementsAre(6, 8));
  EXPECT_THAT(pairs.open_slots, ElementsAre(-1, -1, -1, 0));
  EXPECT_THAT(plan.ring_slots, ElementsAre(7, 0, 1, 2));
  EXPECT_THAT(plan.window_begin, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(plan.window_end, ElementsAre(8, 9, 10, 11));
  EXPECT_EQ(plan.lookback, 3);
}

TEST(Plan, OnlyTheLastRowsOfALongBlockEnterTheRing) {
  const BlockPlan plan = PlanBlock(CheckpointOfShape("small")->config(), {0, 10, 10, 10});
  EXPECT_THAT(plan.ring_slots, ElementsAre(-1, -1, 2, 3, 4, 5, 6, 7, 0, 1));
  EXPECT_THAT(plan.history_slots, Each(-1));
}

TEST(Plan, TheReleasedTopologySparesTwentyLayersOnAllButTheLast2414Tokens) {
  const BlockPlan plan = PlanBlock(ConfigOfShape(ReleasedShape()), {0, 5000, 5000, 4999});
  EXPECT_EQ(plan.layers[39].first_query, 4999);
  EXPECT_EQ(plan.layers[38].first_query, 5000 - 128);
  EXPECT_EQ(plan.layers[20].first_query, 5000 - 2414);
  EXPECT_EQ(plan.layers[20].first_row, 5000 - 2414 - 127);
  EXPECT_EQ(plan.layers[20].first_input, 0);
  EXPECT_EQ(plan.layers[19].first_query, 0);
}

}  // namespace
}  // namespace lockstep
