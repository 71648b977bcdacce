// The engine against the reference, on awkward shapes and every instruction set.
#include "golden/compare.h"
#include "harness/cases/mismatch.h"
#include "harness/traces/record.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/random.h"
#include "tests/test_checks.h"

namespace lockstep {
namespace {

class EngineEquality : public testing::TestWithParam<std::string> {
 protected:
  Model model_{GetParam(), CheckpointOfShape(GetParam())};
};

TEST_P(EngineEquality, EveryStageOnEveryInstructionSet) {
  const std::vector<int32_t> tokens = Random(1).Tokens(GetParam() == "toy" ? 140 : 75, 300);
  const Trace expected =
      RecordTrace(model_, *ReferenceSubject(model_, {}, Numerics::kPublished), tokens, 1, true);
  for (const std::string& isa : AvailableIsas()) {
    Knobs knobs;
    knobs.isa = isa;
    const TraceDifference difference = CompareTraces(
        RecordTrace(model_, *EngineSubject(model_, knobs), tokens, 67, true), expected);
    EXPECT_THAT(difference.unmatched, IsEmpty());
    EXPECT_GT(difference.compared_datasets, 20);
    ASSERT_TRUE(difference.datasets.empty()) << isa << ": " << difference.datasets[0].first;
  }
}

TEST_P(EngineEquality, AnyCutsKnobsAndStart) {
  const Config& config = model_.config();
  const std::vector<std::string> isas = AvailableIsas();
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Random random(seed, GetParam());
    model_.revision = seed == 3 ? Revision::kOriginal : Revision::k1017;
    Knobs knobs;
    knobs.isa = isas[seed % isas.size()];
    knobs.chunk_tokens = random.Between(1, 30);
    knobs.threads = random.Between(1, 4);
    knobs.prealloc_tokens = 0;
    const auto engine = EngineSubject(model_, knobs);
    const auto reference = ReferenceSubject(model_, knobs, Numerics::kPublished);
    const State start = PlantedState(config, seed == 0 ? 0 : random.Below(4000), seed);
    engine->WriteState(start);
    reference->WriteState(start);
    while (engine->position() < start.position + 40) {
      const auto tokens = random.Tokens(random.Between(1, random.Between(1, 40)), config.vocab);
      const auto logits = static_cast<Logits>(random.Below(3));
      auto mismatch =
          LogitMismatch(config, engine->Feed(tokens, logits), reference->Feed(tokens, logits), 0);
      if (!mismatch)
        mismatch = StateMismatch(config, *engine->ReadState(), *reference->ReadState());
      ASSERT_FALSE(mismatch) << "seed " << seed << ": " << mismatch->location.Text();
    }
  }
}

TEST_P(EngineEquality, BatchesRollbacksAndDrafts) {
  const std::vector<std::string> isas = AvailableIsas();
  for (uint64_t seed = 0; seed < 2; ++seed) {
    Knobs knobs;
    knobs.isa = isas[(seed + GetParam().size()) % isas.size()];
    knobs.chunk_tokens = seed == 0 ? 2048 : 7;
    EXPECT_EQ(FirstDifferenceInSlots(GetParam(), knobs, seed, 7, 12), "") << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, EngineEquality, testing::ValuesIn(ShapeNames()));

}  // namespace
}  // namespace lockstep
