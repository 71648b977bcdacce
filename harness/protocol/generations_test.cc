#include "harness/protocol/generations.h"

#include <atomic>
#include <semaphore>

#include "model/test_models.h"

namespace lockstep {
namespace {

class Turns : public ::testing::Test {
 protected:
  // Each step notes its job, and takes at least `length`.
  void Start(int id, int64_t steps, std::chrono::milliseconds length) {
    generations_.Start(id, [=, this](const Generations::Pause& pause) -> std::function<void()> {
      for (int64_t step = 0; step < steps && pause(); ++step) {
        if (++computing_ > 1) overlapped_ = true;
        order_.push_back(id);
        std::this_thread::sleep_for(length);
        --computing_;
      }
      return [this] { ended_.release(); };
    });
  }

  std::atomic<int> computing_ = 0;
  std::atomic<bool> overlapped_ = false;
  std::vector<int> order_;
  std::counting_semaphore<> ended_{0};
  Generations generations_;
};

TEST_F(Turns, GoByTimeAndNotByStepAndOnlyOneComputesAtATime) {
  using std::chrono_literals::operator""ms;
  Start(1, INT64_MAX, 400ms);
  EXPECT_REFUSED(Start(1, 1, 0ms), "still running");
  Start(2, 10, 21ms);  // Each is long enough to end a turn.
  ended_.acquire();
  EXPECT_FALSE(generations_.Cancel(2));
  EXPECT_TRUE(generations_.Cancel(1));
  ended_.acquire();
  EXPECT_FALSE(generations_.AnyRunning());
  EXPECT_FALSE(overlapped_);
  EXPECT_THAT(order_, ::testing::Contains(2).Times(10));
  EXPECT_LT(std::ranges::count(order_, 1), 8);  // By step it would have had ten.
}

TEST_F(Turns, HaveALimitAndAllCanBeCancelled) {
  for (int id = 0; id < kMaxGenerations; ++id) Start(id, INT64_MAX, std::chrono::milliseconds(1));
  EXPECT_REFUSED(Start(-1, 1, {}), "the limit");
  for (int id = 0; id < kMaxGenerations; ++id) EXPECT_TRUE(generations_.Cancel(id));
  for (int id = 0; id < kMaxGenerations; ++id) ended_.acquire();
  EXPECT_FALSE(generations_.AnyRunning());
  EXPECT_FALSE(overlapped_);
}

}  // namespace
}  // namespace lockstep
