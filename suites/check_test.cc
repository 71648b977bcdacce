// The suites pass on the engine, and each fails on a subject that is broken its way.
#include "suites/test_checks.h"

namespace lockstep {
namespace {

TEST(Check, TheEnginePassesEverySuiteAndEveryCaseComparesSomething) {
  CheckOptions options = SmallCheck({});
  options.contexts.push_back({4096, true});
  const CheckReport report = RunCheck(SmallModel(), SoundEngine(), options);
  EXPECT_EQ(report.verdict(), Verdict::kPass) << RenderText(report);
  EXPECT_EQ(Reaches(report).back().reference_end, 4096);
  for (const CaseResult& c : report.cases) {
    EXPECT_EQ(c.status, Status::kPass) << c.label.name;
    EXPECT_GT(c.logit_rows + c.states, 0) << c.label.name;
  }
}

TEST(Check, ColdFailsOnAWindowThatIsShortInEverySchedule) {
  const auto broken = WithPlans([](BlockPlan& plan) {
    for (int64_t i = 0; i < plan.length; ++i) plan.window_begin[i] += plan.start + i >= 7 ? 1 : 0;
  });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"cold"})), HasSubstr("at position 7, logit"));
}

TEST(Check, ReplayFailsOnNgramsThatRestartAtEachBlock) {
  const auto broken = WithPlans([](BlockPlan& plan) { plan.lookback = 0; });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"replay"})), HasSubstr("at position 20, logit"));
}

TEST(Check, CausalFailsOnQueriesThatSeeLaterRows) {
  const auto broken = WithPlans([](BlockPlan& plan) {
    std::ranges::fill(plan.sources[0].visible, plan.sources[0].visible.back());
  });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"causal"})), HasSubstr("logit"));
}

TEST(Check, RopeFailsOnPositionsThatWrapFarOut) {
  const auto broken = WithPlans([](BlockPlan& plan) {
    for (int32_t& position : plan.positions) position %= 4095;
  });
  EXPECT_EQ(OutcomeOf(broken, SmallCheck({"rope"})), "pass");
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"rope"}, {4096, true})),
              AllOf(HasSubstr("planted at"), HasSubstr("at position 4,095")));
}

TEST(Check, BoundaryFailsOnHalfAPairThatIsLostAtTheFirstDroppedRow) {
  const auto broken = WithPlans([](BlockPlan& plan) {
    if (plan.start + plan.length == 9) plan.sources[0].open_slots.back() = -1;
  });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"boundary"})), HasSubstr("at position 9, logit"));
}

// Keeps the first layer's ring as it was.
class RestoresNoRing final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  void Restore(const Path& path) override {
    const std::vector<uint8_t> ring = ReadState()->pieces[1];
    SubjectWrapper::Restore(path);
    State state = *ReadState();
    if (ring.size() == state.pieces[1].size()) state.pieces[1] = ring;
    WriteState(state);
  }
};

TEST(Check, SnapshotFailsOnAMissingPiece) {
  EXPECT_THAT(OutcomeOf(Wrapped<RestoresNoRing>(), SmallCheck({"snapshot"})),
              AllOf(HasSubstr("restoring"), HasSubstr("window rows of layer 0")));
}

class DropsALogit final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    std::vector<float> rows = SubjectWrapper::Feed(tokens, logits);
    if (!rows.empty()) rows.pop_back();
    return rows;
  }
};

TEST(Check, FailsOnLogitsOfAWrongSize) {
  EXPECT_THAT(OutcomeOf(Wrapped<DropsALogit>(), SmallCheck({"rope"})),
              HasSubstr("383 logits, expected 384"));
}

class CannotBePlanted final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  bool WriteState(const State& /*state*/) override { return false; }
};

TEST(Check, IsUndecidedIfNothingCouldRun) {
  EXPECT_EQ(OutcomeOf(Wrapped<CannotBePlanted>(), SmallCheck({"rope"}, {4096, true})), "undecided");
  CheckOptions no_time = SmallCheck({});
  no_time.minutes = 1e-9;
  EXPECT_EQ(OutcomeOf(SoundEngine(), no_time), "undecided");
}

}  // namespace
}  // namespace lockstep
