#include "golden/compare.h"

#include "golden/trace_file.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

Trace ThreePositions(const std::vector<float>& early, const std::vector<float>& logits) {
  Trace trace;
  trace.datasets["tokens"] = Dataset::Of({3}, std::vector{5, 6, 7});
  trace.datasets["layers/10/index_cut"] = Dataset::Of({3}, early);
  trace.datasets["logits"] = Dataset::Of({3, 1}, logits);
  return trace;
}

TEST(Compare, NamesTheEarliestPositionAndThenTheEarliestStage) {
  const Trace a = ThreePositions({1, 2, 3}, {4, 5, 6});
  EXPECT_THAT(CompareTraces(a, a).datasets, IsEmpty());
  EXPECT_THAT(CompareTraces(a, ThreePositions({1, 0, 3}, {4, 0, 6})).datasets.at(0).first,
              HasSubstr("position 1, layers/10/index_cut, element 0: 2 (0x40000000) against 0"));
  EXPECT_THAT(CompareTraces(a, ThreePositions({1, 2, 0}, {4, 0, 6})).datasets.at(0).first,
              HasSubstr("position 1, logits"));
}

TEST(Compare, ANanNeverPassesAndZerosHaveSigns) {
  const Trace nan = ThreePositions({1, 2, 3}, {4, kNan, 6});
  EXPECT_EQ(CompareTraces(nan, nan).datasets.size(), 1);
  EXPECT_EQ(CompareTraces(nan, nan, 1e30).datasets.size(), 1);
  const Trace plus = ThreePositions({1, 2, 3}, {0.F, 5, 6});
  const Trace minus = ThreePositions({1, 2, 3}, {-0.F, 5, 6});
  EXPECT_EQ(CompareTraces(plus, minus).datasets.size(), 1);
  EXPECT_THAT(CompareTraces(plus, minus, 0).datasets, IsEmpty());
}

TEST(Compare, AShorterTraceDiffers) {
  const Trace a = ThreePositions({1, 2, 3}, {4, 5, 6});
  Trace b = a;
  b.datasets["logits"] = Dataset::Of({2, 1}, std::vector<float>{4, 5});
  EXPECT_EQ(CompareTraces(a, b).datasets.at(0).first,
            "logits is float32[3, 1] against float32[2, 1]");
}

TEST(TraceFile, KeepsEveryBitAndRefusesDamage) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "trace.h5";
  Trace trace = ThreePositions({kInfinity, -0.F, 1e-44F}, {4, 5, 6});
  trace.attributes["model"] = "é <&> \"toy\"";
  WriteTrace(trace, path);
  const Trace read = ReadTrace(path);
  EXPECT_EQ(read.attributes, trace.attributes);
  EXPECT_EQ(CompareTraces(read, trace).compared_values, 6);
  EXPECT_THAT(CompareTraces(read, trace).datasets, IsEmpty());
  resize_file(path, file_size(path) / 2);
  EXPECT_REFUSED(ReadTrace(path), path.string());
}

}  // namespace
}  // namespace lockstep
