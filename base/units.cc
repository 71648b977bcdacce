#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace lockstep {

std::optional<int64_t> ReadCount(std::string_view text) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view unit = text.substr(end - text.data());
  if (error != std::errc() || number < 0) return std::nullopt;
  if (unit.empty()) return number;
  if (unit == "k" || unit == "K") return int64_t{number} << 10;
  if (unit == "m" || unit == "M") return int64_t{number} << 20;
  return std::nullopt;
}

int64_t ParseCount(std::string_view text, std::string_view what) {
  const int64_t count = ReadCount(text).value_or(0);
  if (count < 1)
    Refuse("{}: '{}' is not a count of 1 or more, such as 128, 4k or 1m", what, Excerpt(text));
  return count;
}

int64_t ParseBytes(std::string_view text, std::string_view what) {
  const std::string whole(text);
  char* end = nullptr;
  const double number = std::strtod(whole.c_str(), &end);
  std::string unit(end);
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  const size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(unit[0]);
  const bool known =
      unit.size() <= 1 || (power > 0 && (unit.substr(1) == "B" || unit.substr(1) == "IB"));
  const double bytes = power <= 4 ? std::ldexp(number, 10 * static_cast<int>(power)) : 0;
  if (!known || !(bytes >= 1024 && bytes < 0x1p60))
    Refuse("{}: '{}' is not a size of 1K or more, such as 512M or 1.5G", what, Excerpt(text));
  return std::llround(bytes);
}

std::string ShortCount(int64_t count) {
  if (count > 0 && count % (1 << 20) == 0) return fmt::format("{}m", count >> 20);
  if (count > 0 && count % (1 << 10) == 0) return fmt::format("{}k", count >> 10);
  return std::to_string(count);
}

std::string WithCommas(int64_t count) {
  std::string text = std::to_string(count);
  for (int64_t at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3)
    text.insert(at, 1, ',');
  return text;
}

std::string WithNoun(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", WithCommas(count), noun, count == 1 ? "" : "s");
}

std::string ByteSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1000 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size,
                     unit == 0 || size >= 100 ? 0
                     : size >= 10             ? 1
                                              : 2,
                     kUnits[unit]);
}

std::string LogSize(int64_t bytes) {
  return fmt::format("{:.3f}MiB", static_cast<double>(bytes) / (1 << 20));
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string Lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string ShellWord(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=.,:/@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string Columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may be as long as it likes.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}", row[i], widths[i] + 2);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace lockstep
