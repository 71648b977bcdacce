#include "suites/outside/case_groups.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(OutsideGroups, NoTextHoldsTheImageToken) {
  OutsideSettings settings{{"toy", CheckpointOfShape("toy")}, {}, {128}, 2048};
  settings.knobs.threads = 1;
  const ScratchFolder scratch;
  int64_t count = 0;
  for (const CaseGroup& group : OutsideGroups(settings)) {
    const Model model = group.model(scratch.path() / std::to_string(count++));
    ASSERT_NE(model.config().image_token, kNone) << group.name;
    const std::unique_ptr<Comparison> comparison = group.comparison(model);
    for (uint64_t seed = 0; seed < 8; ++seed) {
      EXPECT_THAT(comparison->text()(seed), Not(testing::Contains(model.config().image_token)))
          << group.name;
    }
  }
}

}  // namespace
}  // namespace lockstep
