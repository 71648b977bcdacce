#include "model/token_classes.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"

namespace lockstep {
namespace {

using Points = std::vector<int32_t>;

constexpr int64_t kMaxTokenizerBytes = int64_t{256} << 20;
constexpr int64_t kMaxTokenId = (1 << 24) - 1;
constexpr int32_t kReplacement = 0xFFFD;

// Printable Latin-1 bytes stand for themselves, and the others take the code points from 256 on.
constexpr std::array<int32_t, 256> kPointOfByte = [] {
  std::array<int32_t, 256> points{};
  int32_t spare = 256;
  for (int32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    points[byte] = printable ? byte : spare++;
  }
  return points;
}();

std::optional<Points> DecodeUtf8(const std::string& text) {
  Points points;
  for (Bytes rest = BytesOf(text); !rest.empty();) {
    const auto used = utf8proc_iterate(rest.data(), std::ssize(rest), &points.emplace_back());
    if (used <= 0) return std::nullopt;
    rest = rest.subspan(used);
  }
  return points;
}

std::string EncodeUtf8(const Points& points) {
  std::string text;
  for (const int32_t point : points) {
    std::array<uint8_t, 4> bytes{};
    text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(point, bytes.data()));
  }
  return text;
}

// A spelling with a character outside the byte alphabet, as special tokens have, is its own text.
std::string DecodeToken(const std::string& spelling) {
  std::string text;
  for (const int32_t point : DecodeUtf8(spelling).value_or(Points{kReplacement})) {
    const auto* const found = std::find(kPointOfByte.begin(), kPointOfByte.end(), point);
    if (found == kPointOfByte.end()) return spelling;
    text += static_cast<char>(found - kPointOfByte.begin());
  }
  return text;
}

std::string Normalise(const std::string& text, int options) {
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(BytesOf(text).data(), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  LOCKSTEP_ASSERT(size >= 0);
  return {result, result + size};
}

bool IsMark(int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
         category == UTF8PROC_CATEGORY_ME;
}

// Unicode's White_Space property.
bool IsWhiteSpace(int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::string ByteSpelling(uint8_t byte) { return EncodeUtf8({kPointOfByte[byte]}); }

std::string ReadTokenizerText(const Path& path) {
  return DecodeText(ReadFile(path, kMaxTokenizerBytes));
}

TokenizerFile ReadTokenizer(const Path& path) {
  std::string text = ReadTokenizerText(path);
  const Json json = ParseJson(text, path.string());
  const Field root(json, path.string());
  const Field decoder = root["decoder"]["type"];
  if (decoder.Text() != "ByteLevel") decoder.Reject("only \"ByteLevel\" is supported");
  std::vector<std::string> spellings;
  const auto add = [&](const Field& id, const std::string& spelling) {
    const int64_t index = id.Integer(0, kMaxTokenId);
    if (index >= std::ssize(spellings)) spellings.resize(index + 1);
    spellings[index] = spelling;
  };
  const Field vocabulary = root["model"]["vocab"];
  for (const auto& member : vocabulary.Members()) add(vocabulary[member.first], member.first);
  if (root.Has("added_tokens")) {
    for (const Field& token : root["added_tokens"].Items()) {
      add(token["id"], token["content"].Text());
    }
  }
  if (spellings.empty()) vocabulary.Reject("must hold tokens");
  return {std::move(spellings), std::move(text)};
}

std::string ClassKey(const std::string& spelling) {
  std::string text = DecodeToken(spelling);
  const std::optional<Points> points = DecodeUtf8(text);
  if (!points || std::count(points->begin(), points->end(), kReplacement) > 0) return spelling;

  const std::string decomposed =
      Normalise(Normalise(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT), UTF8PROC_DECOMPOSE);
  const Points letters = DecodeUtf8(decomposed).value();
  Points key;
  for (const int32_t point : letters) {
    if (IsMark(point)) continue;
    const bool blank = point == ' ' || point == '\t' || point == '\r' || point == '\n';
    if (blank && !key.empty() && key.back() == ' ') continue;
    // The one full lower-case mapping that is not simple, U+0130's, is decomposed by now.
    key.push_back(blank ? ' ' : utf8proc_tolower(point));
  }
  if (key == Points{' '}) return " ";
  while (!key.empty() && IsWhiteSpace(key.back())) key.pop_back();
  key.erase(key.begin(), std::find_if_not(key.begin(), key.end(), IsWhiteSpace));
  return key.empty() ? text : EncodeUtf8(key);
}

std::vector<int32_t> TokenClasses(std::span<const std::string> spellings) {
  std::unordered_map<std::string, int32_t> numbers;
  std::vector<int32_t> classes;
  for (const std::string& spelling : spellings) {
    const auto next = static_cast<int32_t>(numbers.size());
    classes.push_back(numbers.try_emplace(ClassKey(spelling), next).first->second);
  }
  return classes;
}

int64_t CountClasses(std::span<const int32_t> classes) {
  return classes.empty() ? 0 : int64_t{*std::max_element(classes.begin(), classes.end())} + 1;
}

}  // namespace lockstep
