// The released shape, with all its weights zero, in a file that is one hole.
#include <sys/resource.h>

#include "base/memory_gauge.h"
#include "engine/test_engines.h"
#include "model/synth_tokenizer.h"
#include "model/token_classes.h"

namespace lockstep {
namespace {

void WriteHollowCheckpoint(Json shape, const Path& folder) {
  const TokenizerFile tokenizer = MakeSyntheticTokenizer(shape["vocab_size"]);
  shape["engram_compressed_vocab_size"] = CountClasses(TokenClasses(tokenizer.spellings));
  WriteFile(folder / "tokenizer.json", tokenizer.json);
  WriteFile(folder / "config.json", DumpJson({{"text_config", shape}}));
  std::vector<TensorInfo> tensors;
  Weights weights;
  ForEachWeight(ConfigOfShape(shape), weights, [&](const WeightLayout& layout, const Matrix& m) {
    tensors.push_back(layout.values);
    if (m.quantised()) tensors.push_back(layout.scales);
  });
  const std::string header = SafetensorsHeader(tensors);
  uintmax_t bytes = header.size();
  for (const TensorInfo& tensor : tensors) bytes += tensor.bytes;
  WriteFile(folder / "model.safetensors", header);
  resize_file(folder / "model.safetensors", bytes);
}

TEST(FullReleasedShape, OpensWithoutReadingItsWeights) {
  const ScratchFolder scratch;
  WriteHollowCheckpoint(ReleasedShape(), scratch.path());
  ASSERT_GT(file_size(scratch.path() / "model.safetensors"), 500e9);
  MemoryGauge gauge;
  const Sequence sequence = Engine(scratch.path()).NewSequence();
  EXPECT_LT(gauge.PeakBytes(), 400 << 20);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  EXPECT_LT(usage.ru_maxrss, 2 << 20);  // In KiB, and with the pages of mapped files.
}

TEST(ReleasedShape, StateTakes890BytesAToken) {
  const Config config = ConfigOfShape(ReleasedShape());
  EXPECT_EQ(StateBytes(config, 2000) - StateBytes(config, 1000), 890 * 1000);
  EXPECT_LT(StateBytes(config, 75471), 68 << 20);
}

}  // namespace
}  // namespace lockstep
