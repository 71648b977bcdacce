// The simulator must catch the bugs that kernels are prone to.
#include <gtest/gtest.h>

#include <array>

#include "kernels/cuda/sim/builtins.h"
#include "kernels/host_memory.h"

namespace lockstep::cuda::kernel {
namespace {

// Each thread reads what its neighbour below wrote.
std::array<uint32_t, 64> Shifted(bool barrier, bool reversed, uint32_t salt) {
  std::array<uint32_t, 64> out{};
  sim::RunGrid(1, 64, reversed, [&] {
    __shared__ uint32_t values[65];
    values[threadIdx.x + 1] = threadIdx.x + salt;
    if (barrier) __syncthreads();
    out[threadIdx.x] = values[threadIdx.x];
  });
  return out;
}

TEST(Simulator, AMissingBarrierShowsInOneOfTheTwoOrders) {
  EXPECT_EQ(Shifted(true, false, 100)[9], 108);
  EXPECT_EQ(Shifted(true, true, 200)[9], 208);
  EXPECT_EQ(Shifted(false, false, 300)[9], 308);
  EXPECT_NE(Shifted(false, true, 400)[9], 408);
}

TEST(Simulator, ShufflesStayWithinAWarp) {
  for (const bool reversed : {false, true}) {
    std::array<float, 128> sums{};
    sim::RunGrid(2, 64, reversed, [&] {
      auto sum = static_cast<float>(threadIdx.x);
      for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
      sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
    });
    for (size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], i % 64 < 32 ? 496 : 1520);
  }
}

TEST(SimulatorDeathTest, ADivergentBarrierOrShuffle) {
  const auto some_leave = [] {
    if (threadIdx.x < 40) __syncthreads();
  };
  EXPECT_DEATH(sim::RunGrid(1, 64, false, some_leave), "divergent barrier");
  const auto two_places = [] { __syncthreads(threadIdx.x < 32 ? 1 : 2); };
  EXPECT_DEATH(sim::RunGrid(1, 64, false, two_places), "divergent barrier");
  const auto half_a_warp = [] {
    if (threadIdx.x < 16) __shfl_xor_sync(~0U, 0, 1);
  };
  EXPECT_DEATH(sim::RunGrid(1, 32, false, half_a_warp), "divergent shuffle");
}

#ifdef LOCKSTEP_SANITIZE
TEST(SimulatorDeathTest, AWritePastTheLastRowOrPastSharedMemory) {
  const auto memory = ReserveHostMemory(1 << 20);
  memory->Commit(24);
  EXPECT_DEATH(sim::RunGrid(1, 32, false, [&] { memory->data()[threadIdx.x] = 1; }),
               "use-after-poison");
  const auto past_shared = [] {
    __shared__ volatile float values[31];
    values[threadIdx.x] = values[0];
  };
  EXPECT_DEATH(sim::RunGrid(1, 32, false, past_shared), "out of bounds|global-buffer-overflow");
}
#endif

}  // namespace
}  // namespace lockstep::cuda::kernel
