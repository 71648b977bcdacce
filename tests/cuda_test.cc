// The CUDA kernels in the simulator, in both orders of threads. Also graphs and shards.

#include "base/json.h"
#include "engine/device_weights.h"
#include "engine/runtime.h"
#include "golden/compare.h"
#include "harness/kernels/kernel_check.h"
#include "harness/traces/record.h"
#include "model/presets.h"
#include "model/random.h"
#include "model/synth.h"
#include "tests/test_checks.h"

namespace lockstep {
namespace {

class Simulated : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  Simulated() { knobs_.backend = std::get<0>(GetParam()); }

  Knobs knobs_;
  std::string what_ = std::get<1>(GetParam());
};

auto InBothOrders(const std::vector<std::string>& names) {
  return testing::Combine(testing::Values("cuda-sim", "cuda-sim-reversed"),
                          testing::ValuesIn(names));
}

using SimulatedSuite = Simulated;
TEST_P(SimulatedSuite, PassesOnToy) {
  CheckOptions options = SmallCheck({what_}, {8, false});
  options.blocks = {1, 3};
  options.knobs.backend = knobs_.backend;
  const CheckReport report = RunCheck({"toy", CheckpointOfShape("toy")}, SoundEngine(), options);
  EXPECT_EQ(report.verdict(), Verdict::kPass) << RenderText(report);
}
INSTANTIATE_TEST_SUITE_P(Cuda, SimulatedSuite,
                         InBothOrders({"cold", "replay", "causal", "rope", "boundary", "snapshot",
                                       "capacity", "prefix", "graphs", "shards"}));

using SimulatedShape = Simulated;
TEST_P(SimulatedShape, EqualsTheReferenceAtEveryStage) {
  const Model model{what_, CheckpointOfShape(what_)};
  const std::vector<int32_t> tokens = Random(1).Tokens(what_ == "broad" ? 3 : 19, 300);
  const Trace expected =
      RecordTrace(model, *ReferenceSubject(model, {}, Numerics::kPublished), tokens, 1, true);
  const TraceDifference difference =
      CompareTraces(RecordTrace(model, *EngineSubject(model, knobs_), tokens, 18, true), expected);
  EXPECT_GT(difference.compared_datasets, 20);
  ASSERT_TRUE(difference.datasets.empty()) << difference.datasets[0].first;
}
INSTANTIATE_TEST_SUITE_P(Cuda, SimulatedShape, InBothOrders(ShapeNames()));

using SimulatedSlots = Simulated;
TEST_P(SimulatedSlots, BatchesRollbacksAndDraftsEqualTheReference) {
  if (what_ == "least") knobs_.shards = "1,0";
  EXPECT_EQ(FirstDifferenceInSlots(what_, knobs_, 0, what_ == "odd" ? 1 : 4, 4), "");
}
INSTANTIATE_TEST_SUITE_P(Cuda, SimulatedSlots, InBothOrders({"small", "odd", "least"}));

// Sizes at which the kernels need a second tile, or a second turn, of each kind.
TEST(CudaKernels, GiveTheBitsOfTheCpuPastEveryTile) {
  Config c = CheckpointOfShape("toy")->config();
  c.hidden = 288;
  c.heads = 6;
  c.head_dim = 160;
  c.index_heads = 9;
  c.index_dim = 288;
  c.index_topk = 70;
  c.experts = 300;
  for (const auto& [backend, tokens] :
       {std::pair{"cuda-sim", 1}, {"cuda-sim-reversed", 9}, {"cpu", 9}}) {
    Knobs knobs;
    knobs.backend = backend;
    for (const KernelCase& one : KernelCases(c, tokens, 300, 3))
      EXPECT_TRUE(CheckKernel(one, knobs, 1).right) << one.name << " on " << backend;
  }
}

TEST(CudaKernels, FillAnA100InAStepWithTheSameBits) {
  Config c = CheckpointOfShape("toy")->config();
  const Config released = ConfigOfShape(ReleasedShape());
  c.hidden = released.hidden;
  c.heads = released.heads;
  c.head_dim = 160;
  c.index_topk = 150;
  for (const auto& [backend, tokens] : {std::pair{"cuda-sim", 1}, {"cuda-sim-reversed", 3}}) {
    Knobs knobs;
    knobs.backend = backend;
    for (const KernelCase& one : KernelCases(c, tokens, 300, 1)) {
      if (one.name != "Attend" && one.name != "Product/fn") continue;
      const KernelRow row = CheckKernel(one, knobs, 1);
      EXPECT_TRUE(row.right) << one.name;
      for (const LaunchRow& launch : row.launches)
        EXPECT_GE(launch.blocks, one.name == "Attend" ? 108 : 24) << launch.kernel;
    }
  }
}

TEST(DeviceMemory, HoldsTheWeightsOnceAndIsPlannedBeforeLoading) {
  const ScratchFolder folder;
  const Model model =
      SyntheticModel(R"({"max_position_embeddings": 64})", 0, Revision::k1017, folder.path());
  const int64_t weights = WeightBytesOfRank(model.config(), 0, model.config().experts);
  Knobs knobs;
  knobs.backend = "cuda-sim";
  knobs.chunk_tokens = 4;
  knobs.prealloc_tokens = 0;
  knobs.simulator_memory_gb = std::ldexp(1.7 * static_cast<double>(weights), -30);
  {
    const std::array engines = {EngineSubject(model, knobs), EngineSubject(model, knobs)};
    const std::vector<int32_t> tokens = {5, 6};
    EXPECT_EQ(engines[0]->Feed(tokens, Logits::kLast), engines[1]->Feed(tokens, Logits::kLast));
    EXPECT_EQ(DeviceWeights::Of(model.checkpoint, knobs)->bytes(), weights);
  }
  knobs.simulator_memory_gb = std::ldexp(weights, -30);
  const auto kept = DeviceWeights::Of(model.checkpoint, knobs);
  EXPECT_THROW(EngineSubject(model, knobs), ResourceError);
  EXPECT_EQ(kept->bytes(), 0);
}

// Counts that leave room for only a few queries in the scratch memory.
TEST(CudaKernels, TakeQueriesInBatches) {
  const Config c = CheckpointOfShape("toy")->config();
  Knobs knobs;
  knobs.backend = "cuda-sim";
  for (const KernelCase& one : KernelCases(c, 7, 100, 1)) {
    if (one.name != "Attend" && one.name != "Pick/make") continue;
    const auto stretched = [&](Arena& arena) {
      op::Op operation = one.make(arena);
      if (auto* pick = std::get_if<op::Pick>(&operation)) pick->keys.count = 20'000'000;
      if (auto* attend = std::get_if<op::Attend>(&operation)) attend->window.count = 10'000'000;
      return operation;
    };
    EXPECT_TRUE(CheckKernel({one.name, 0, stretched}, knobs, 1).right) << one.name;
  }
}

TEST(CudaKernels, TiesGoToTheLowerRow) {
  const Config c = CheckpointOfShape("toy")->config();
  const auto flat = [&](Arena& arena) {
    op::Pick pick = MakePick(arena, c, 5, 700, op::Pick::Candidates::kMake);
    pick.keys.stride = 0;
    return pick;
  };
  for (const char* backend : {"cuda-sim", "cuda-sim-reversed", "cpu"}) {
    Knobs knobs;
    knobs.backend = backend;
    EXPECT_TRUE(CheckKernel({"flat", 0, flat}, knobs, 1).right) << backend;
  }
}

TEST(Cublas, IsNearButNotExactAndKeepsItsSnapshotsApart) {
  const Model model = SmallModel();
  Knobs knobs;
  knobs.backend = "cuda-sim";
  knobs.gemm = "cublas";
  for (const KernelCase& one : KernelCases(CheckpointOfShape("toy")->config(), 40, 50, 3)) {
    if (one.name.find("Product") == std::string::npos) continue;
    std::array<std::vector<float>, 2> results;
    for (size_t i = 0; i < 2; ++i) {
      const auto backend = MakeBackend(i == 0 ? Knobs() : knobs);
      Arena arena(*backend);
      backend->Run(one.make(arena));
      const std::vector<uint8_t> y = arena.Contents().back();
      results[i].resize(y.size() / 4);
      std::ranges::copy(y, WritableBytesOf(results[i]).begin());
    }
    for (size_t i = 0; i < results[0].size(); ++i)
      ASSERT_NEAR(results[1][i], results[0][i], 1e-4 + std::abs(results[0][i]) / 100) << one.name;
  }
  // A few rows go through lockstep's own kernels.
  const std::vector<int32_t> few = {5, 6, 7};
  EXPECT_EQ(EngineSubject(model, knobs)->Feed(few, Logits::kAll),
            EngineSubject(model, {})->Feed(few, Logits::kAll));
  const ScratchFolder folder;
  EngineSubject(model, knobs)->Save(folder.path() / "s");
  EXPECT_REFUSED(EngineSubject(model, {})->Restore(folder.path() / "s"), "another checkpoint");
}

class CountsCaptures final : public BackendWrapper {
 public:
  CountsCaptures(std::unique_ptr<Backend> inner, int& count)
      : BackendWrapper(std::move(inner)), count_(count) {}
  std::unique_ptr<Graph> Capture(const std::function<void()>& pass) override {
    ++count_;
    return inner().Capture(pass);
  }

 private:
  int& count_;
};

TEST(Graphs, NothingIsCapturedTwice) {
  for (const std::string graphs : {"on", "off"}) {
    int captures = 0;
    Seams seams;
    seams.backend = [&](std::unique_ptr<Backend> inner) {
      return std::make_unique<CountsCaptures>(std::move(inner), captures);
    };
    Knobs knobs;
    knobs.graphs = graphs;
    knobs.prealloc_tokens = 0;
    const Model model = SmallModel();
    const auto engine = EngineSubject(model, knobs, seams);
    for (const int64_t start : {0, 3001, 0}) {
      engine->WriteState(PlantedState(model.config(), start, 0));
      for (const size_t size : {1, 1, 1, 8, 8, 8, 1})
        engine->Feed(std::vector(size, 5), Logits::kAll);
    }
    EXPECT_EQ(captures, graphs == "on" ? 2 : 0);
  }
}

TEST(Shards, CountsAreKeptIfTheyAddUpAndAreOtherwiseShares) {
  EXPECT_THAT(ShardStarts("77,77,77,77,76", 384, 1), ElementsAre(0, 77, 154, 231, 308, 384));
  EXPECT_THAT(ShardStarts("even", 384, 5), ElementsAre(0, 77, 154, 231, 308, 384));
  EXPECT_THAT(ShardStarts("77, 0,77", 13, 1), ElementsAre(0, 7, 7, 13));
  EXPECT_REFUSED(ShardStarts("0,0", 12, 1), "must add up");
}

TEST(Shards, OneTakesOnlyItsOwnExpertsToTheDevice) {
  Knobs knobs;
  knobs.backend = "cuda-sim";
  const auto bytes = [&](int64_t first, int64_t end) {
    const auto backend = MakeBackend(knobs);
    const Shard shard(*CheckpointOfShape("toy"), first, end, *backend);
    return backend->Use().value().bytes;
  };
  EXPECT_EQ(4 * bytes(5, 8), bytes(0, 12));
}

}  // namespace

}  // namespace lockstep
