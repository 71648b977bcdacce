#include "kernels/cpu/thread_pool.h"

#include "model/test_models.h"

namespace lockstep::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const int64_t threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int64_t count = 0; count < 200; ++count) {
      std::vector<int> runs(count);
      pool.ForEach(count, [&](int64_t i, Scratch& /*scratch*/) { ++runs[i]; });
      ASSERT_THAT(runs, Each(1));
    }
  }
}

TEST(ThreadPool, PassesOnAnExceptionAndGoesOn) {
  ThreadPool pool(3);
  const auto fails = [](int64_t i, Scratch& /*scratch*/) {
    if (i % 7 == 3) Refuse("no room");
  };
  EXPECT_REFUSED(pool.ForEach(50, fails), "no room");
  std::atomic<int> runs = 0;
  pool.ForEach(50, [&](int64_t /*i*/, Scratch& /*scratch*/) { ++runs; });
  EXPECT_EQ(runs, 50);
}

}  // namespace
}  // namespace lockstep::cpu
