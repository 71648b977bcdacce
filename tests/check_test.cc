// The suites pass on the engine, and each fails on a subject that is broken its way.
#include <csignal>

#include "tests/test_checks.h"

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
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"cold"})), HasSubstr("position 7, logits"));
}

TEST(Check, ReplayFailsOnNgramsThatRestartAtEachBlock) {
  const auto broken = WithPlans([](BlockPlan& plan) { plan.lookback = 0; });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"replay"})), HasSubstr("position 20, logits"));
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
              AllOf(HasSubstr("planted at"), HasSubstr("position 4,095")));
}

TEST(Check, BoundaryFailsOnHalfAPairThatIsLostAtTheFirstDroppedRow) {
  const auto broken = WithPlans([](BlockPlan& plan) {
    if (plan.start + plan.length == 9) plan.sources[0].open_slots.back() = -1;
  });
  EXPECT_THAT(OutcomeOf(broken, SmallCheck({"boundary"})), HasSubstr("position 9, logits"));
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
              AllOf(HasSubstr("at a restore"), HasSubstr("layer 0, the state's window rows")));
}

TEST(Check, CapacityFailsOnARowLostAtGrowth) {
  EXPECT_THAT(OutcomeOf(EngineWithFault("ratio2-capacity"), SmallCheck({"capacity"}, {3000, true})),
              HasSubstr("compressed row 1,024"));
}

TEST(Check, PrefixFailsOnAStaleRingAndOnACacheThatNeverHits) {
  EXPECT_THAT(OutcomeOf(EngineWithFault("rewind-by-counter"), SmallCheck({"prefix"})),
              HasSubstr("the state's window rows"));
  EXPECT_THAT(OutcomeOf(EngineWithFault("never-hits"), SmallCheck({"prefix"})),
              HasSubstr("reused tokens: 0, expected"));
}

TEST(Check, RandomFailsOnABrokenEngine) {
  EXPECT_THAT(OutcomeOf(EngineWithFault("open-group-visible"), SmallCheck({"random"})),
              HasSubstr("of seed 0: in a "));
}

// Goes wrong only in a feed of thousands of tokens, which no case but the long prefill has.
class SpoilsAnOldRow final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    std::vector<float> rows = SubjectWrapper::Feed(tokens, logits);
    if (tokens.size() < 2000) return rows;
    State state = *ReadState();
    state.pieces[2][0] ^= 1;
    WriteState(state);
    return rows;
  }
};

TEST(Check, ALongContextIsFedInOnePassWhoseOldRowsMustStay) {
  const ScratchFolder scratch;
  Json shape = Json::parse(ContentOf(TestData("shapes.json")))["least"];
  shape["max_position_embeddings"] = 8200;
  const Model model = SyntheticModel(DumpJson(shape), 0, Revision::k1017, scratch.path());
  CheckOptions options = SmallCheck({"replay"}, {8200, false});
  options.blocks = {256};
  const CheckReport sound = RunCheck(model, SoundEngine(), options);
  EXPECT_EQ(sound.Count(Status::kPass), std::ssize(sound.cases)) << RenderText(sound);
  EXPECT_THAT(RenderText(sound),
              AllOf(HasSubstr("8,200 fed: 8,200 tokens\n"), Not(HasSubstr("planted"))));
  EXPECT_THAT(
      RenderText(RunCheck(model, Wrapped<SpoilsAnOldRow>(), options)),
      HasSubstr(
          "in the long prefill: layer 0, the state's compressed rows: a change among the first"));
}

template <int kSignal>
class StopsInBlocksOf16 final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    if (tokens.size() == 16 && position() == 1) std::raise(kSignal);
    return SubjectWrapper::Feed(tokens, logits);
  }
};

TEST(Check, ACrashIsOneFailedCase) {
  const CheckReport report =
      RunCheck(SmallModel(), Wrapped<StopsInBlocksOf16<SIGKILL>>(), SmallCheck({"rope"}));
  EXPECT_EQ(report.Count(Status::kFail), 1);
  EXPECT_EQ(report.Count(Status::kPass), 3);
  EXPECT_THAT(RenderText(report),
              HasSubstr("in a block of 16 that starts at the odd position 1: it crashed: Killed"));
}

TEST(Check, AHangIsAFailure) {
  CheckOptions options = SmallCheck({"rope"}, {18, false});
  options.blocks = {16};
  options.least_timeout = 1;
  EXPECT_THAT(OutcomeOf(Wrapped<StopsInBlocksOf16<SIGSTOP>>(), options), HasSubstr("it hung"));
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
              HasSubstr("logits returned: 383, expected 384"));
}

class CannotBePlanted final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;
  bool WriteState(const State& /*state*/) override { return false; }
};

TEST(Check, IsUndecidedIfNothingCouldRun) {
  EXPECT_EQ(OutcomeOf(Wrapped<CannotBePlanted>(), SmallCheck({"rope"}, {4096, true})), "undecided");
  CheckOptions too_long = SmallCheck({"cold", "rope"});
  too_long.blocks = {5000};
  too_long.blocks_named = true;
  EXPECT_EQ(OutcomeOf(SoundEngine(), too_long), "undecided");
  CheckOptions no_time = SmallCheck({});
  no_time.minutes = 1e-9;
  EXPECT_EQ(OutcomeOf(SoundEngine(), no_time), "undecided");
}

}  // namespace
}  // namespace lockstep
