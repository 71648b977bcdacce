#include "engine/knobs.h"

#include "engine/engine.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(Knobs, ComeFromTheEnvironment) {
  std::vector<std::string> warnings;
  const Knobs knobs = ReadKnobs(
      {{"DSV41_THREADS", " 3\r"}, {"DSV41_ISA", "scalar"}, {"DSV41_GEMM", ""}, {"HOME", "/h"}},
      warnings);
  EXPECT_EQ(knobs.threads, 3);
  EXPECT_EQ(knobs.isa, "scalar");
  EXPECT_EQ(knobs.cache_dir, "/h/.cache/lockstep");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST(Knobs, AnUnknownNameGetsTheNearest) {
  std::vector<std::string> warnings;
  ReadKnobs({{"DSV41_THREDS", "3"}}, warnings);
  EXPECT_THAT(warnings, ElementsAre("DSV41_THREDS is not a knob; the nearest is DSV41_THREADS"));
}

TEST(Knobs, ABadValueIsAnError) {
  std::vector<std::string> warnings;
  for (const Environment::value_type& entry : Environment{{"DSV41_THREADS", "-1"},
                                                          {"DSV41_HC_PREFILL_CHUNK", "0"},
                                                          {"DSV41_EP_PREALLOC_TOKENS", "12x"},
                                                          {"DSV41_ISA", "sse"},
                                                          {"DSV41_PREFIX_BLOCK_SIZE", "0"},
                                                          {"DSV41_PREFIX_CACHE_GB", "nan"}}) {
    EXPECT_REFUSED(ReadKnobs({entry}, warnings), entry.first + " is '" + entry.second + "'");
  }
  Knobs in_code;
  in_code.chunk_tokens = 0;
  EXPECT_REFUSED(Engine(CheckpointOfShape("small")->folder(), in_code), "DSV41_HC_PREFILL_CHUNK");
}

}  // namespace
}  // namespace lockstep
