#include "suites/own/plan.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

std::vector<std::string> Listed(const CheckOptions& options) {
  const Model model{"toy", CheckpointOfShape("toy")};
  const CheckPlan plan(model, options);
  std::vector<std::string> names;
  for (const Case& c : plan.cases()) {
    if (c.left_out.empty())
      names.push_back(c.label.suite + ": " + c.label.name + (c.cold_run ? "*" : ""));
  }
  return names;
}

TEST(CheckPlan, ADeadlineChangesNoCase) {
  CheckOptions options;
  options.contexts = {{4096}, {1 << 20, false, true}};
  const std::vector<std::string> without = Listed(options);
  options.minutes = 1e-3;
  EXPECT_EQ(Listed(options), without);
}

TEST(CheckPlan, ToyFitsTheUsualBudgetWholly) {
  CheckOptions ample;
  ample.budget_minutes = 1e4;
  EXPECT_EQ(Listed({}), Listed(ample));
}

TEST(CheckPlan, ASmallBudgetKeepsEverySuiteAndAllThatWasNamed) {
  CheckOptions options;
  options.budget_minutes = 1e-3;
  options.blocks = {1, 300};
  options.blocks_named = true;
  options.contexts = {{2048}, {1 << 17, true}};
  const Model model{"toy", CheckpointOfShape("toy")};
  const CheckPlan plan(model, options);
  std::set<std::string> suites;
  std::set<std::pair<int64_t, std::string>> cells;
  for (const Case& c : plan.cases()) {
    if (!c.left_out.empty()) continue;
    suites.insert(c.label.suite);
    cells.emplace(c.label.context, c.label.block);
  }
  EXPECT_EQ(suites.size(), plan.suites().size());
  for (const int64_t context : {2048, 1 << 17}) {
    for (const char* const block : {"1", "300"})
      EXPECT_TRUE(cells.contains({context, block})) << context << " " << block;
  }
  EXPECT_LT(2 * Listed(options).size(), plan.cases().size());
}

}  // namespace
}  // namespace lockstep
