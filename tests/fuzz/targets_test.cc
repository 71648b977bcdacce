#include "tests/fuzz/targets.h"

#include "model/random.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

std::string Mangled(std::string input, Random& random) {
  constexpr std::array<std::string_view, 8> kOddities = {
      "-1", "1e999", "99999999999999999999", "null", "[", "\"", "\xFF\xFF\xFF\xFF", "\n"};
  const int64_t at = random.Below(std::ssize(input));
  switch (random.Below(4)) {
    case 0:
      return input.substr(0, at);
    case 1:
      return input.replace(at, 1, kOddities[random.Below(kOddities.size())]);
    default:
      input[at] = static_cast<char>(random.Bits());
      return input;
  }
}

// A short run without coverage. scripts/fuzz is the long one.
TEST(Parsers, TakeTheirSeedsAndRefuseOrSurviveEveryChangeOfThem) {
  const ScratchFolder scratch;
  for (const FuzzTarget& target : FuzzTargets(scratch.path())) {
    SCOPED_TRACE(target.name);
    Random random(0, target.name);
    int refused = 0;
    for (const std::string& seed : target.seeds) {
      EXPECT_TRUE(target.Takes(seed));
      for (int round = 0; round < 150; ++round)
        refused += target.Takes(Mangled(seed, random)) ? 0 : 1;
    }
    EXPECT_GT(refused, 30);
  }
}

}  // namespace
}  // namespace lockstep
