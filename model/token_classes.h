// Engram hashes classes of tokens: those that differ only in case, accents or spacing share one.
#ifndef LOCKSTEP_MODEL_TOKEN_CLASSES_H_
#define LOCKSTEP_MODEL_TOKEN_CLASSES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace lockstep {

// How a byte-level vocabulary spells this byte.
std::string ByteSpelling(uint8_t byte);

struct TokenizerFile {
  std::vector<std::string> spellings;  // By token id, added tokens included.
  std::string json;
};

// The text of a tokenizer.json, in UTF-8.
std::string ReadTokenizerText(const Path& path);
// It must be byte-level.
TokenizerFile ReadTokenizer(const Path& path);

// Tokens with equal keys form a class.
std::string ClassKey(const std::string& spelling);

// The class of each token, numbered in order of first appearance.
std::vector<int32_t> TokenClasses(std::span<const std::string> spellings);
int64_t CountClasses(std::span<const int32_t> classes);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TOKEN_CLASSES_H_
