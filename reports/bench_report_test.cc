#include "reports/bench_report.h"

#include "model/test_models.h"
#include "reports/escape.h"
#include "reports/gate_report.h"
#include "reports/report_json.h"
#include "reports/sweep_report.h"

namespace lockstep {
namespace {

// Of 1,000 tokens a run.
BenchRow RowAt(const std::vector<double>& rates, int64_t mebibytes = 1,
               Outcome last = Outcome::kRight) {
  BenchRow row{{RowKind::kReplay, 128, 4096}};
  for (const double rate : rates) {
    Sample& sample = row.samples.emplace_back();
    sample.end = 1000;
    sample.seconds = 1000 / rate;
    sample.peak_bytes = mebibytes << 20;
  }
  row.samples.back().outcome = last;
  return row;
}

BenchRow SteadyRow(double rate, int64_t mebibytes = 1, Outcome last = Outcome::kRight) {
  return RowAt(std::vector(9, rate), mebibytes, last);
}

TEST(BenchReport, OneWrongRunTakesTheRateOutOfEveryFormat) {
  for (const Outcome last : {Outcome::kRight, Outcome::kWrong, Outcome::kCrashed}) {
    BenchReport report;
    report.rows = {SteadyRow(512, 1, last)};
    const Document document = DocumentOf(report);
    const Json json = JsonOf(report);
    EXPECT_EQ(report.verdict(), last == Outcome::kRight ? Verdict::kPass : Verdict::kFail);
    for (const std::string& text :
         {RenderText(document), RenderMarkdown(document), RenderHtml(document), json.dump(),
          RenderCsv(json), RenderJUnit(json)}) {
      EXPECT_EQ(text.find("512") != std::string::npos, last == Outcome::kRight) << text;
    }
  }
}

TEST(BenchReport, ARowThatNeverRanLeavesItUndecided) {
  BenchReport report;
  report.rows = {SteadyRow(1), {}};
  EXPECT_EQ(report.verdict(), Verdict::kUndecided);
  EXPECT_THAT(RenderJUnit(JsonOf(report)), HasSubstr(R"(errors="1" skipped="0")"));
}

TEST(SweepReport, TheBestIsRightAndWithinTheLimit) {
  SweepReport report;
  for (const BenchRow& row :
       {SteadyRow(900, 1, Outcome::kWrong), SteadyRow(800, 1, Outcome::kOutOfMemory),
        SteadyRow(300, 64), SteadyRow(200, 8),
        RowAt({190, 210, 190, 210, 190, 210, 190, 210, 190}, 4), SteadyRow(100, 8)}) {
    report.settings.push_back({{{"N", std::to_string(report.settings.size()) + " x"}}, {row}});
  }
  EXPECT_THAT(report.Front(), ElementsAre(4, 3, 2));
  EXPECT_EQ(report.Best(), 2);
  EXPECT_THAT(report.TooClose(), ElementsAre());
  report.max_memory_bytes = 8 << 20;
  EXPECT_THAT(report.TooClose(), ElementsAre(4));
  EXPECT_EQ(DocumentOf(report).commands, "export N='3 x'\n");
  EXPECT_EQ(report.verdict(), Verdict::kFail);
  report.settings.erase(report.settings.begin());
  EXPECT_EQ(report.verdict(), Verdict::kUndecided);  // One setting ran out of memory.
  report.settings.erase(report.settings.begin());
  EXPECT_EQ(report.verdict(), Verdict::kPass);
  report.max_memory_bytes = 1 << 20;
  EXPECT_EQ(report.verdict(), Verdict::kUndecided);
}

TEST(GateReport, Verdicts) {
  const auto verdict = [](const BenchRow& candidate, const BenchRow& baseline) {
    GateReport report;
    report.threshold = 0.05;
    report.rows = {{SteadyRow(100), SteadyRow(100)}, {candidate, baseline}};
    return report.verdict();
  };
  EXPECT_EQ(verdict(SteadyRow(97), SteadyRow(100)), Verdict::kPass);
  EXPECT_EQ(verdict(SteadyRow(120), SteadyRow(100)), Verdict::kPass);
  EXPECT_EQ(verdict(SteadyRow(90), SteadyRow(100)), Verdict::kFail);
  EXPECT_EQ(verdict(RowAt({100, 100}), RowAt({100, 100})), Verdict::kUndecided);
  EXPECT_EQ(verdict(SteadyRow(200, 1, Outcome::kWrong), SteadyRow(100)), Verdict::kFail);
  EXPECT_EQ(verdict(SteadyRow(100, 1, Outcome::kOutOfMemory), SteadyRow(100)), Verdict::kUndecided);
  EXPECT_EQ(verdict(SteadyRow(100, 1, Outcome::kUndecided), SteadyRow(100)), Verdict::kUndecided);
  EXPECT_EQ(verdict(SteadyRow(100), SteadyRow(100, 1, Outcome::kWrong)), Verdict::kUndecided);
  EXPECT_EQ(verdict(SteadyRow(1, 1, Outcome::kUnable), SteadyRow(1, 1, Outcome::kUnable)),
            Verdict::kPass);
}

TEST(Escape, TextStaysText) {
  EXPECT_EQ(XmlText("<a b=\"&\">\x01\xFF\xC3\xA9"),
            "&lt;a b=&quot;&amp;&quot;&gt;\uFFFD\uFFFD\u00E9");
  EXPECT_EQ(MarkdownText("a|b\n[c](d)"), R"(a\|b \[c\](d))");
  EXPECT_EQ(MarkdownBlock("````\n"), "`````\n````\n`````\n");
  EXPECT_EQ(CsvText("=1,\"2\""), R"("'=1,""2""")");
}

}  // namespace

}  // namespace lockstep
