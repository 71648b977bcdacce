#include "model/token_file.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(TokenFile, ReadsAsPeopleSave) {
  for (const std::string text :
       {"5 0 17", "[5, 0, 17]\n", "\xEF\xBB\xBF\"5\";\"0\";\"17\"\r\n", "# ids\r5\r\r0\t17 # 9",
        "5.0\n0.0\n1.700000000000000000e+01\n", "[[5,0],[17]]", "sep=;\r\n5;0;17"}) {
    EXPECT_THAT(ParseTokens(DecodeText(text), "f", 18), ElementsAre(5, 0, 17)) << text;
  }
}

TEST(TokenFile, NamesTheLineAndTheWord) {
  EXPECT_REFUSED(ParseTokens("1\r\n2\r\n18", "f", 18), "f: line 3: token 18 is outside");
  EXPECT_REFUSED(ParseTokens("[5, 6", "f", 18), "cut short");
  EXPECT_REFUSED(ParseTokens("#N/A,6\n7", "f", 18), "line 1: '#N/A' is a spreadsheet's error");
  EXPECT_REFUSED(ParseTokens("-1", "f", 18), "token -1 is outside");
  EXPECT_REFUSED(ParseTokens(" \n# 5", "f", 18), "f: holds no token ids");
  for (const std::string word : {"hello", "1.5", "1.000", "nan", "0x10", "1-2"}) {
    EXPECT_REFUSED(ParseTokens(word, "f", 2000), "'" + word + "' is not a token id");
  }
}

}  // namespace
}  // namespace lockstep
