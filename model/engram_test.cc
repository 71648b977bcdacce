#include "model/engram.h"

#include "model/test_models.h"
#include "model/token_classes.h"

namespace lockstep {
namespace {

TEST(Engram, ConstantsAreTheVendors) {
  const Json expected = ReadJson(TestData("tiny/engram.json"), 1 << 20);
  const Checkpoint checkpoint(TestData("tiny"));
  const Engram& engram = checkpoint.engram();
  EXPECT_EQ(Json(engram.classes), expected["token_map"]);
  EXPECT_EQ(engram.pad_class, expected["pad_id"]);
  ASSERT_EQ(engram.layers.size(), 2);
  for (size_t i = 0; i < engram.layers.size(); ++i) {
    EXPECT_EQ(Json(engram.layers[i].multipliers), expected["multipliers"][i]);
    EXPECT_EQ(Json(engram.layers[i].offsets), expected["offsets"][i]);
    EXPECT_EQ(engram.layers[i].table_rows(), expected["num_embeddings"][i]);
  }
}

TEST(Engram, ReleasedConstants) {
  const std::vector<EngramLayer> layers = EngramLayers(ConfigOfShape(ReleasedShape()));
  EXPECT_EQ(layers[0].multipliers[0], 76632096046245);
  EXPECT_EQ(layers[1].multipliers[0], 67716810739261);
  EXPECT_EQ(layers[0].primes[0], 16000057);
  EXPECT_EQ(layers[0].table_rows(), 384006168);
  EXPECT_EQ(layers[1].table_rows(), 384016682);
}

TEST(Engram, TokensBeforeTheStartCountAsPadding) {
  const Engram& engram = CheckpointOfShape("toy")->engram();
  EXPECT_EQ(engram.TableRows(0, std::array{77}), engram.TableRows(0, std::array{9, 2, 2, 2, 77}));
  EXPECT_NE(engram.TableRows(0, std::array{77}), engram.TableRows(0, std::array{9, 2, 2, 77}));
}

std::string KeyOfText(std::string_view text) {
  std::string spelling;
  for (const char c : text) spelling += ByteSpelling(c);
  return ClassKey(spelling);
}

TEST(TokenClasses, KeysDropCaseAccentsAndSpacing) {
  EXPECT_EQ(KeyOfText(" Café\n"), "cafe");
  EXPECT_EQ(KeyOfText("a \t\r\nb"), "a b");
  EXPECT_EQ(KeyOfText("\n\n"), " ");
  EXPECT_EQ(KeyOfText("ﬁ①"), "fi1");
  EXPECT_EQ(KeyOfText("ΟΔΟΣ"), "οδοσ");
  EXPECT_EQ(KeyOfText("\u0301"), "\u0301");                 // Nothing remains.
  EXPECT_EQ(KeyOfText("A\xC3"), "A" + ByteSpelling(0xC3));  // Not whole characters.
}

}  // namespace
}  // namespace lockstep
