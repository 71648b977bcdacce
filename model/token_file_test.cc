#include "model/token_file.h"

#include "model/test_models.h"

namespace lockstep {
namespace {

TEST(TokenFile, ReadsAsPeopleSave) {
  for (const std::string text :
       {"5 0 17", "[5, 0, 17]\n", "\xEF\xBB\xBF\"5\";\"0\";\"17\"\r\n", "# ids\r5\r\r0\t17 # 9",
        "5.0\n0.0\n1.700000000000000000e+01\n", "[[5],[0],[17]] # [1]", "sep=;\r\n5;0;17"}) {
    EXPECT_THAT(ParseTokens(DecodeText(text), "f", 18), ElementsAre(5, 0, 17)) << text;
  }
}

TEST(TokenFile, FindsTheIdsInTablesAndInWhatPythonPrints) {
  for (const char* const text :
       {",0\n0,5\n1,6\n2,7\n", "\t0\r\n3\t5\r\n4\t6\r\n9\t7",
        "\"\",\"x\"\n\"1\",5\n\"2\",6\n\"3\",7", ",0,1,2\n0,5,6,7", "token_id\n5\n\n6\n7\n",
        "# ids\nposition;Token ID\n0;5\n1;6\n;\n2;7", "token,token_id\n\",\n\",5\n\"\"\"\",6\n#,7",
        "input_ids\n\"[5, 6, 7]\"", "\"5,6,7\"", "id,token\n0,5\n1,6\n2,7", "5,6,\n7",
        "tensor([[5, 6,\n  7]], device='cuda:0', dtype=torch.int32)", "array([[5], [6], [7]])",
        "[np.int64(5), np.int64(6), np.int64(7)]",
        R"({"attention_mask": [[1, 1, 1]], "input_ids": [[5, 6, 7]]})",
        "{'input_ids': tensor([[5, 6, 7]]), 'attention_mask': tensor([[1, 1, 1]])}",
        R"({"prompt": "a [1]", "tokens": [5, 6, 7]})"})
    EXPECT_THAT(ParseTokens(text, "f", 18), ElementsAre(5, 6, 7)) << text;
  for (const char* const text : {"1,234", "[1,234]\n", "1 234", "1, 234\n"})
    EXPECT_THAT(ParseTokens(text, "f", 2000), ElementsAre(1, 234)) << text;
}

TEST(TokenFile, RefusesWhatCanBeReadInTwoWays) {
  for (const auto& refused : std::vector<std::pair<std::string, std::string>>{
           {"5\n\"1,234\"", "line 2: '1,234' is ambiguous"},
           {"5;1,234", "ambiguous"},
           {"5\n1,234\n", "ambiguous"},
           {"1\xC2\xA0"
            "234",
            "ambiguous"},
           {"id\n\"1,234\"", "ambiguous"},
           {"id\n5\n1,234", "line 3: the row has 2 cells"},
           {"0,5\n1,6\n2,7", "may number the rows"},
           {"0,1,2\n5,6,7", "numbers the columns"},
           {",a,b\n0,5,6", "several columns"},
           {"[[5, 6], [7]]", "a batch"},
           {"[5]\n[6]", "more numbers"},
           {"[1] 5 6", "more numbers"},
           {"   0\n0  5\n1  6\n", "may number the rows"},
           {"5,0\n6,0\n7,0", "decimal"},
           {",id\n0,5\n1,\n2,7", "no token id"},
           {"input_ids,attention_mask\n2,0\n5,1", "padding"},
           {R"({"prompt_token_ids": [5], "token_ids": [6]})", "several lists"},
           {"tensor([[5, 6], [7, 8]])", "a batch"},
           {"tensor([5, ..., 7])", "leaves ids out"},
           {"tensor([5])\ntensor([6])", "several lists"},
           {"{\"ids\": [5]}\n{\"ids\": [6]}", "several sequences"},
           {"{\"ids\": [5, 6", "cut short"},
           {R"({"input_ids": [5, 2], "attention_mask": [1, 0]})", "padding"},
           {"{}", "no list"},
           {"input_ids\n\"[5, 6]\"\n\"[7, 8]\"", "give one sequence"}})
    EXPECT_REFUSED(ParseTokens(refused.first, "f", 2000), refused.second);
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
