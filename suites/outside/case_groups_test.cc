#include "suites/outside/case_groups.h"

#include <gmock/gmock.h>

#include "suites/outside/cases.h"
#include "suites/probes/probe_comparison.h"

namespace lockstep {
namespace {

OutsideSettings DefaultSettings(int64_t context) {
  return {OpenProbeModel("skeleton", Revision::k1017, {}), {}, {1, 128, 256, 512}, context};
}

TEST(OutsideGroups, TextsAreWholeAndHoldNoSpecialToken) {
  for (const CaseGroup& group : OutsideGroups(DefaultSettings(1024))) {
    if (!group.probe) continue;
    const Config config = OutlineOfShape(group.checkpoint->shape);
    for (uint64_t seed = 0; seed < 4; ++seed) {
      const Text text = group.probe->text(seed);
      EXPECT_EQ(std::ssize(text), group.probe->length) << group.name;
      EXPECT_EQ(std::ranges::count(text, config.image_token), 0) << group.name;
      EXPECT_GT(std::ranges::min(text), config.end_tokens.front()) << group.name;
      EXPECT_LT(std::ranges::max(text), config.vocab) << group.name;
    }
  }
}

TEST(OutsideGroups, CasesFitTheirTextsAndAskOnlyForWhatTheEngineOffers) {
  const std::array<std::string, 8> words = {"blocks", "all_logits", "snapshots", "prompt",
                                            "slots",  "ragged",     "rollback",  "drafts"};
  for (const int64_t context : {1024, 1025, 4097, 32769, 65536, 1 << 20}) {
    for (const CaseGroup& group : OutsideGroups(DefaultSettings(context))) {
      const bool in_slots = group.probe && group.probe->mechanism >= kSlots;
      if (!group.probe || (in_slots && context > 1024)) continue;
      for (int offered = 0; offered < (in_slots ? 256 : 16); ++offered) {
        // Some engines grant less than they are asked for.
        const SlotLimits limits =
            offered % 3 == 0 ? kMostSlotLimits : SlotLimits{1 + offered % 5, offered % 7};
        std::set<std::string> can;
        for (size_t i = 0; i < words.size(); ++i) {
          if ((offered >> i & 1) != 0) can.insert(words[i]);
        }
        for (const Case& c : group.cases(can, limits)) {
          if (!c.left_out.empty()) continue;
          EXPECT_LE(c.End(), group.probe->length) << group.name << ": " << c.label.name;
          EXPECT_TRUE(limits.Max(c.Limits()) == limits) << group.name << ": " << c.label.name;
          EXPECT_EQ(MissingCapability(c, can), "") << group.name << ": " << c.label.name;
        }
      }
    }
  }
}

std::vector<Case> ServerCases(const CaseGroup& group) {
  return group.cases({"blocks", "prompt", "generate", "stateless", "named_logits"}, {});
}

TEST(OutsideGroups, AServerIsAskedForFewEnoughLogitsAndStaysWithinTheText) {
  for (const CaseGroup& group : OutsideGroups(DefaultSettings(4097))) {
    if (!group.probe) continue;
    const Text text = group.probe->text(1);
    for (const Case& c : ServerCases(group)) {
      EXPECT_LE(c.End(), group.probe->length) << group.name << ": " << c.label.name;
      StepCursor cursor;
      for (const Step& step : c.steps) {
        cursor.Take(step);
        const bool generates = step.kind == Step::Kind::kGenerate;
        const int64_t end = generates ? step.count - 1 : cursor.offset();
        if (!c.left_out.empty() || end == 0) continue;
        EXPECT_LE(
            std::ssize(LogitsRead(*group.probe, text, generates ? step.kept - 1 : end - 1, end)),
            kMostNamedLogits)
            << group.name << " at " << end;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
