#include "bench/axes.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

std::vector<std::string> SplitValues(std::string_view list) {
  std::vector<std::string> values(1);
  for (size_t i = 0; i < list.size(); ++i) {
    if (list.substr(i).starts_with("\\,")) {
      values.back() += list[++i];
    } else if (list[i] == ',') {
      values.emplace_back();
    } else {
      values.back() += list[i];
    }
  }
  for (std::string& value : values) {
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    value.erase(0, value.find_first_not_of(" \t\r\n"));
  }
  return values;
}

// A value that does not start with a digit and hold two dots, such as a path, is not a range.
std::vector<std::string> Expanded(const std::string& name, std::string_view value) {
  const size_t dots = value.find("..");
  const std::optional<int64_t> first = ReadCount(value.substr(0, dots));
  if (dots == std::string_view::npos || std::isdigit(static_cast<unsigned char>(value[0])) == 0)
    return {std::string(value)};
  const size_t sign = value.find_first_of("*+", dots);
  const bool times = sign != std::string_view::npos && value[sign] == '*';
  const int64_t last = ReadCount(value.substr(0, sign).substr(dots + 2)).value_or(-1);
  const int64_t step =
      sign == std::string_view::npos ? 1 : ReadCount(value.substr(sign + 1)).value_or(0);
  if (!first || last < *first || step < (times ? 2 : 1) || (times && *first == 0))
    Refuse("{}: '{}' is not an ascending range of counts, such as 1..4, 0..64+16 or 512..4k*2",
           name, Excerpt(value));
  std::vector<std::string> values;
  for (int64_t at = *first; values.size() <= kMostSettings; at = times ? at * step : at + step) {
    values.push_back(std::to_string(at));
    if (at > (times ? last / step : last - step)) break;
  }
  return values;
}

bool IsVariable(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name,
                             [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace

std::vector<Assignments> ParseAxes(const std::vector<std::string>& axes) {
  std::vector<Assignments> settings = {{}};
  for (const std::string& axis : axes) {
    const size_t equals = axis.find('=');
    const std::string name = axis.substr(0, equals);
    if (equals == std::string::npos || !IsVariable(name))
      Refuse("'{}' is not a variable with its values, such as DSV41_PREFIX_BLOCK_SIZE=1,128,256",
             Excerpt(axis));
    if (std::ranges::count(settings.front(), name, &Assignments::value_type::first) > 0)
      Refuse("{} is swept twice", name);
    if (name == "DSV41_PREFIX_CACHE_DIR")
      Refuse("{} cannot be swept: each run is given an empty store of its own", name);
    std::vector<std::string> values;
    for (const std::string& item : SplitValues(axis.substr(equals + 1))) {
      if (item.empty())
        Refuse("{}: a value in '{}' is empty", name, Excerpt(axis.substr(equals + 1)));
      for (const std::string& value : Expanded(name, item)) {
        if (std::ranges::count(values, value) == 0) values.push_back(value);
      }
      if (values.size() * settings.size() > kMostSettings)
        Refuse("{}: that makes more than the limit of {} settings", name,
               WithCommas(kMostSettings));
    }
    std::vector<Assignments> product;
    for (const Assignments& setting : settings) {
      for (const std::string& value : values)
        product.emplace_back(setting).emplace_back(name, value);
    }
    settings = std::move(product);
  }
  return settings;
}

}  // namespace lockstep
