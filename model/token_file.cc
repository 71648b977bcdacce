#include "model/token_file.h"

#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "model/token_layouts.h"

namespace lockstep {
namespace {

// The length of the separator that `text` starts with, or 0.
size_t SeparatorLength(std::string_view text) {
  // A no-break space, and the byte-order mark of a file that was appended to another.
  for (const std::string_view wide : {"\xC2\xA0", "\xEF\xBB\xBF"}) {
    if (text.starts_with(wide)) return wide.size();
  }
  // NumPy 2 prints each item of a list so.
  for (const std::string_view type : {"np.int32(", "np.int64("}) {
    if (text.starts_with(type)) return type.size();
  }
  constexpr std::string_view kSeparators = " \t\r\n\f\v\x1A,;|[]()\"'";
  return kSeparators.find(text.front()) == std::string_view::npos ? 0 : 1;
}

int32_t ParseToken(std::string_view word, const std::string& source, int64_t line, int64_t vocab) {
  // As a real number, because numpy.savetxt writes 5 as 5.000000000000000000e+00.
  const std::string digits(word);
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  // "1.000" could be one or a thousand.
  const bool grouped = word.size() > 4 && word[word.size() - 4] == '.';
  if (word.find_first_not_of("0123456789.eE+-") != std::string_view::npos || *end != '\0' ||
      value != std::floor(value) ||
      (grouped && word.find_first_of("eE") == std::string_view::npos)) {
    Refuse("{}: line {}: '{}' is not a token id{}", source, line, Excerpt(word, 40),
           line == 1 ? "; a header must name the column token_id, and have rows below it" : "");
  }
  if (value < 0 || value >= static_cast<double>(vocab)) {
    Refuse("{}: line {}: token {} is outside the vocabulary, 0 to {}", source, line,
           Excerpt(word, 40), vocab - 1);
  }
  return static_cast<int32_t>(value);
}

}  // namespace

std::vector<int32_t> ParseTokens(std::string_view text, const std::string& source, int64_t vocab) {
  const std::string ids = OnlyTokenIds(text, source);
  text = ids;
  std::vector<int32_t> tokens;
  int64_t line = 1;
  int64_t open_brackets = 0;
  // Excel's way to name the separator.
  if (text.starts_with("sep=")) text.remove_prefix(4);
  while (!text.empty()) {
    size_t length = SeparatorLength(text);
    if (length > 0) {
      open_brackets += text.front() == '[' ? 1 : text.front() == ']' ? -1 : 0;
      if (text.front() == '\n' || (text.front() == '\r' && !text.starts_with("\r\n"))) ++line;
    } else if (text.front() == '#') {
      for (const std::string_view cell :
           {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}) {
        if (text.starts_with(cell))
          Refuse("{}: line {}: '{}' is a spreadsheet's error, not a token id", source, line, cell);
      }
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else {
      while (length < text.size() && text[length] != '#' &&
             SeparatorLength(text.substr(length)) == 0) {
        ++length;
      }
      tokens.push_back(ParseToken(text.substr(0, length), source, line, vocab));
    }
    text.remove_prefix(length);
  }
  if (open_brackets != 0) Refuse("{}: its brackets do not match; was it cut short?", source);
  if (tokens.empty()) Refuse("{}: holds no token ids", source);
  return tokens;
}

}  // namespace lockstep
