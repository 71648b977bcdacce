#include "model/synth_tokenizer.h"

#include <deque>

#include "base/error.h"
#include "base/json.h"
#include "model/token_classes.h"

namespace lockstep {

TokenizerFile MakeSyntheticTokenizer(int64_t vocab) {
  std::vector<std::string> spellings = {"<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>",
                                        "<｜▁pad▁｜>"};
  Json added;
  for (const std::string& special : spellings) {
    added.push_back({{"id", added.size()},
                     {"content", special},
                     {"special", true},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false}});
  }
  for (int byte = 0; byte < 256; ++byte) spellings.push_back(ByteSpelling(byte));
  if (vocab < std::ssize(spellings)) {
    Refuse("a synthetic vocabulary needs at least {} tokens, not {}", spellings.size(), vocab);
  }

  constexpr std::string_view kLetters = "etaoinshrETAOINSHR";
  std::deque<std::string> stems = {ByteSpelling(' ')};
  for (const char letter : kLetters) stems.emplace_back(1, letter);
  Json merges = Json::array();
  for (size_t i = 0; std::ssize(spellings) < vocab; ++i) {
    const std::string stem = stems[i / kLetters.size()];
    const std::string letter(1, kLetters[i % kLetters.size()]);
    merges.push_back(Json::array({stem, letter}));
    spellings.push_back(stems.emplace_back(stem + letter));
  }

  Json ids;
  for (size_t id = 0; id < spellings.size(); ++id) ids[spellings[id]] = id;
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  const Json json = {{"version", "1.0"},
                     {"added_tokens", added},
                     {"pre_tokenizer", byte_level},
                     {"decoder", byte_level},
                     {"model", {{"type", "BPE"}, {"vocab", ids}, {"merges", merges}}}};
  return {spellings, DumpJson(json) + "\n"};
}

}  // namespace lockstep
