#include "reports/check_report.h"

#include "base/units.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

CaseResult CaseOf(const std::string& suite, Status status, int64_t start = 0) {
  CaseResult result;
  result.label = {suite, "a case", "128", 4096};
  result.status = status;
  result.start = start;
  result.planted = start > 0;
  result.end = 4096;
  result.timed_tokens = 12345;
  result.timed_seconds = 1;
  return result;
}

CheckReport ReportOf(std::vector<CaseResult> cases) {
  CheckReport report;
  report.cases = std::move(cases);
  return report;
}

TEST(CheckReport, APassNeedsEveryCaseThatWasNotLeftOut) {
  const CaseResult pass = CaseOf("cold", Status::kPass);
  const CaseResult undecided = CaseOf("cold", Status::kUndecided);
  EXPECT_EQ(ReportOf({pass}).verdict(), Verdict::kPass);
  EXPECT_EQ(ReportOf({}).verdict(), Verdict::kUndecided);
  EXPECT_EQ(ReportOf({CaseOf("rope", Status::kSkip)}).verdict(), Verdict::kUndecided);
  EXPECT_EQ(ReportOf({pass, undecided}).verdict(), Verdict::kUndecided);
  EXPECT_EQ(ReportOf({pass, undecided, CaseOf("cold", Status::kFail)}).verdict(), Verdict::kFail);
  EXPECT_THAT(RenderText(ReportOf({pass, undecided})),
              AllOf(HasSubstr("| undecided"), Not(HasSubstr("skip"))));
  CheckReport interrupted = ReportOf({pass});
  interrupted.interrupted = true;
  EXPECT_EQ(interrupted.verdict(), Verdict::kUndecided);
}

TEST(CheckReport, TheVerdictsLineSaysWhatWasLeftOut) {
  CaseResult left_out = CaseOf("cold", Status::kSkip);
  left_out.detail = "no snapshots";
  const CheckReport report = ReportOf({CaseOf("cold", Status::kPass), left_out});
  EXPECT_THAT(RenderText(report),
              AllOf(HasSubstr("| part"),
                    testing::EndsWith(
                        "PASS: 1 passed, 0 failed, 1 left out in 0 s. Left out: no snapshots\n")));
}

TEST(CheckReport, AFailureEndsInACommandThatAShellTakes) {
  CaseResult failure = CaseOf("cold", Status::kFail);
  failure.repro = "it's $HOME/repro.json";
  EXPECT_THAT(FailureText(failure),
              testing::EndsWith("  lockstep repro 'it'\\''s $HOME/repro.json'\n"));
}

TEST(CheckReport, ShowsNoSpeedWithoutAPass) {
  const CaseResult pass = CaseOf("cold", Status::kPass);
  const CaseResult fail = CaseOf("cold", Status::kFail);
  EXPECT_THAT(RenderText(ReportOf({pass})), HasSubstr("12,345"));
  EXPECT_THAT(JsonOf(ReportOf({pass})).dump(), HasSubstr("tok_s"));
  EXPECT_THAT(RenderText(ReportOf({pass, fail})), Not(HasSubstr("12,345")));
  EXPECT_THAT(JsonOf(ReportOf({fail})).dump(), Not(HasSubstr("tok_s")));
}

TEST(CheckReport, KeepsPlantedApartFromFed) {
  const CheckReport report =
      ReportOf({CaseOf("rope", Status::kPass), CaseOf("rope", Status::kPass, 4000)});
  EXPECT_THAT(RenderText(report), AllOf(HasSubstr("| 4k fed"), HasSubstr("| 4k planted")));
  const Json json = JsonOf(report);
  EXPECT_EQ(json["cases"][0]["state"], "fed");
  EXPECT_EQ(json["cases"][1]["state"], "planted");
}

TEST(Units, ReadAndWriteCounts) {
  EXPECT_EQ(ParseCount("32k", ""), 32768);
  EXPECT_EQ(ParseCount("1M", ""), 1048576);
  EXPECT_EQ(ShortCount(131072), "128k");
  EXPECT_EQ(WithCommas(-123456), "-123,456");
  EXPECT_EQ(ByteSize(1310720), "1.25 MiB");
  for (const std::string text : {"", "0", "-1", "1.5k", "4kb", "99999999999999999999"}) {
    EXPECT_REFUSED(ParseCount(text, "--flag"), "--flag: '" + text + "'");
  }
}

}  // namespace
}  // namespace lockstep
