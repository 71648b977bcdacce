#include "suites/generations.h"

#include <atomic>
#include <latch>

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(Generations, AShortOneEndsWhileEndlessOnesRunAndOnlyOneComputesAtATime) {
  std::atomic<int> computing = 0;
  std::atomic<bool> overlapped = false;
  std::latch short_one_ended(1);
  const auto steps = [&](int64_t count) {
    return [&, count](const Generations::Pause& pause) -> std::function<void()> {
      for (int64_t step = 0; step < count && pause(); ++step) {
        overlapped = ++computing > 1 || overlapped;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        --computing;
      }
      return [&, count] { count == 50 ? short_one_ended.count_down() : void(); };
    };
  };
  Generations generations;
  generations.Start(1, steps(INT64_MAX));
  generations.Start("two", steps(INT64_MAX));
  EXPECT_REFUSED(generations.Start(1, steps(1)), "still running");
  generations.Start(3, steps(50));
  short_one_ended.wait();
  EXPECT_FALSE(generations.Cancel(3));
  EXPECT_TRUE(generations.Cancel(1));
  EXPECT_TRUE(generations.Cancel("two"));
  generations.WaitForAll();
  EXPECT_FALSE(overlapped);
}

}  // namespace
}  // namespace lockstep
