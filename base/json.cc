#include "base/json.h"

#include <cmath>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

// Done before parsing: copying or printing a deep value recurses.
void CheckDepth(std::string_view text, const std::string& source) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      Refuse("{}: nested deeper than the limit of {} levels", source, kMaxJsonDepth);
    }
  }
}

// Whole numbers such as 128.0 count: writers differ in how they spell them.
bool IsIntegerWithin(const Json& json, int64_t least, int64_t most) {
  if (!json.is_number()) return false;
  const auto value = json.get<double>();
  if (value != std::floor(value) || std::abs(value) > 0x1p62) return false;
  return json.get<int64_t>() >= least && json.get<int64_t>() <= most;
}

}  // namespace

Json ParseJson(std::string_view text, const std::string& source,
               const Json::parser_callback_t& filter) {
  CheckDepth(text, source);
  try {
    return Json::parse(text, filter);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    Refuse("{}: not valid JSON: {}", source, Excerpt(what.substr(what.find("] ") + 2), 200));
  }
}

Json ReadJson(const Path& path, int64_t limit_bytes) {
  return ParseJson(DecodeText(ReadFile(path, limit_bytes)), path.string());
}

std::string DumpJson(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Field::Field(const Json& json, std::string source, std::string name)
    : json_(&json), source_(std::move(source)), name_(std::move(name)) {}

bool Field::Has(std::string_view key) const {
  const auto member = Members().find(std::string(key));
  return member != Members().end() && !member->second.is_null();
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? Excerpt(key) : name_ + "." + Excerpt(key);
  if (!Has(key)) Refuse("{}: {} is missing or null", source_, name);
  return {Members().at(std::string(key)), source_, std::move(name)};
}

Field Field::Item(size_t index) const {
  return {(*json_)[index], source_, fmt::format("{}[{}]", name_, index)};
}

std::vector<Field> Field::Items() const {
  if (!json_->is_array()) Reject("must be a list");
  std::vector<Field> items;
  items.reserve(json_->size());
  for (size_t i = 0; i < json_->size(); ++i) items.push_back(Item(i));
  return items;
}

const Json::object_t& Field::Members() const {
  if (!json_->is_object()) Reject("must be an object");
  return json_->get_ref<const Json::object_t&>();
}

int64_t Field::Integer(int64_t least, int64_t most) const {
  if (!IsIntegerWithin(*json_, least, most)) {
    Reject(least == most ? fmt::format("must be {}", least)
                         : fmt::format("must be a whole number from {} to {}", least, most));
  }
  return json_->get<int64_t>();
}

std::vector<int64_t> Field::Integers(int64_t least, int64_t most) const {
  if (!json_->is_array()) Reject("must be a list");
  std::vector<int64_t> values;
  for (const Json& item : *json_) {
    // Naming an item is slow, and lists can hold a million tokens.
    values.push_back(IsIntegerWithin(item, least, most) ? item.get<int64_t>()
                                                        : Item(values.size()).Integer(least, most));
  }
  return values;
}

uint64_t Field::Unsigned() const {
  // Past 2^53, one that was written with a point may have been rounded.
  if (!json_->is_number_unsigned() && !IsIntegerWithin(*json_, 0, int64_t{1} << 53))
    Reject("must be a whole number of 0 or more");
  return json_->get<uint64_t>();
}

double Field::Number(double least, double most) const {
  if (!json_->is_number() || json_->get<double>() < least || json_->get<double>() > most) {
    Reject(fmt::format("must be a number from {} to {}", least, most));
  }
  return json_->get<double>();
}

bool Field::Boolean() const {
  if (!json_->is_boolean()) Reject("must be true or false");
  return json_->get<bool>();
}

const std::string& Field::Text() const {
  if (!json_->is_string()) Reject("must be text");
  return json_->get_ref<const std::string&>();
}

void Field::Reject(std::string_view demand) const {
  Refuse("{}: {} is {}, but {}", source_, name_.empty() ? "the content" : name_,
         Excerpt(DumpJson(*json_)), demand);
}

}  // namespace lockstep
