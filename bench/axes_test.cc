#include "bench/axes.h"

#include "base/units.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

std::vector<std::string> SettingsOf(const std::vector<std::string>& axes) {
  std::vector<std::string> settings;
  for (const Assignments& setting : ParseAxes(axes)) settings.push_back(AssignmentsText(setting));
  return settings;
}

TEST(Axes, ListsAndRangesMakeAProduct) {
  EXPECT_THAT(SettingsOf({"A=x, y\r", "B=1..2"}),
              ElementsAre("A=x B=1", "A=x B=2", "A=y B=1", "A=y B=2"));
  EXPECT_THAT(SettingsOf({"A=512..3k*2,0..9+4,4"}),
              ElementsAre("A=512", "A=1024", "A=2048", "A=0", "A=4", "A=8"));
  EXPECT_THAT(SettingsOf({"A=3\\,4,../x=y"}), ElementsAre("A=3,4", "A=../x=y"));
  EXPECT_THAT(SettingsOf({"A=2000000000m..2000000000m*2000000000m"}),
              ElementsAre("A=2097152000000000"));
}

TEST(Axes, BadOnesAreRefused) {
  for (const char* range :
       {"A=4..1", "A=1..4*1", "A=0..4*2", "A=1..4+0", "A=1..", "A=1..x", "A=0.5..1.5"})
    EXPECT_REFUSED(ParseAxes({range}), "not an ascending range");
  EXPECT_REFUSED(ParseAxes({"A=1,,2"}), "is empty");
  EXPECT_REFUSED(ParseAxes({"A;B=1"}), "not a variable");
  EXPECT_REFUSED(ParseAxes({"A=1", "A=2"}), "twice");
  EXPECT_REFUSED(ParseAxes({"A=1..1m"}), "limit of 4,096");
  EXPECT_REFUSED(ParseAxes({"A=1..64", "B=0..64"}), "limit of 4,096");
}

TEST(Axes, Sizes) {
  EXPECT_EQ(ParseBytes("1.5G", ""), int64_t{3} << 29);
  EXPECT_EQ(ParseBytes("512 mib", ""), 512 << 20);
  EXPECT_EQ(ParseBytes("4096", ""), 4096);
  for (const char* size : {"", "G", "-1G", "nan", "1X", "1GG", "80"})
    EXPECT_REFUSED(ParseBytes(size, ""), "not a size");
}

}  // namespace

}  // namespace lockstep
