#include "harness/diagnosis/shrink.h"

#include "harness/diagnosis/diagnose.h"
#include "harness/diagnosis/repro_file.h"
#include "suites/suites.h"
#include "tests/test_checks.h"

namespace lockstep {
namespace {

TEST(Shrink, LeavesOnlyWhatTheFailureNeeds) {
  Case c;
  c.knobs.threads = 3;
  c.knobs.chunk_tokens = 9;
  c.steps = {{Step::Kind::kBegin, 40}, {Step::Kind::kSave}};
  for (int64_t count = 1; count < 30; ++count) c.steps.push_back({Step::Kind::kFeed, count});
  // A block of five or more from an odd position past 20, in small chunks.
  const auto fails = [](const Case& trial) {
    StepCursor cursor;
    for (const Step& step : trial.steps) {
      if (step.kind == Step::Kind::kFeed && step.count >= 5 && cursor.offset() > 20 &&
          cursor.offset() % 2 == 1) {
        return trial.knobs.chunk_tokens == 9;
      }
      cursor.Take(step);
    }
    return false;
  };
  EXPECT_EQ(CaseText(Shrink(c, SmallModel().config(), fails)),
            "a reset and a feed of 21; a feed of 5 with no logits, with DSV41_HC_PREFILL_CHUNK=9");
}

TEST(ReproFile, CarriesEveryKindOfCase) {
  for (int64_t number = 0; number < 60; ++number) {
    const Repro repro{"toy", Revision::kOriginal, "", RandomCase({}, 5, number),
                      "a \"quoted\" finding"};
    const Repro read = ParseRepro(ReproText(repro), "file");
    ASSERT_EQ(ReproText(read), ReproText(repro));
    EXPECT_EQ(read.c.stream, repro.c.stream);
    EXPECT_EQ(read.c.knobs, repro.c.knobs);
    EXPECT_EQ(read.c.Length(), repro.c.Length());
  }
}

TEST(ReproFile, NamesWhatIsWrong) {
  const auto parse = [](const std::string& rest) {
    ParseRepro(R"({"repro": 1, )" + rest + "}", "file");
  };
  EXPECT_REFUSED(ParseRepro(R"({"repro": 2})", "file"), "file: repro is 2, but must be 1");
  EXPECT_REFUSED(parse(R"("steps": [{"do": "feed", "tokens": 1}])"), "steps[0]");
  EXPECT_REFUSED(parse(R"("steps": [{"do": "begin"}, {"do": "restore"}])"), "needs a save");
  EXPECT_REFUSED(parse(R"("steps": [{"do": "begin", "token": 5}])"), "steps[0].token");
  EXPECT_REFUSED(parse(R"("steps": [{"do": "dance"}])"), "must be one of");
  EXPECT_REFUSED(parse(R"("knobs": {"DSV41_PREFIX_CACHE_DIR": "/"})"), "not a knob of a case");
  EXPECT_REFUSED(parse(R"("knobs": {"DSV41_THREADS": -1})"), "file: DSV41_THREADS");
}

}  // namespace
}  // namespace lockstep
