// JSON that somebody else wrote: bounded parsing, and fields read with their type and range.
#ifndef LOCKSTEP_BASE_JSON_H_
#define LOCKSTEP_BASE_JSON_H_

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace lockstep {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

// `source` names the text in messages.
Json ParseJson(std::string_view text, const std::string& source,
               const Json::parser_callback_t& filter = nullptr);
Json ReadJson(const Path& path, int64_t limit_bytes);

// Never throws on text that is not UTF-8, such as a file name. An `indent` of -1 gives one line.
std::string DumpJson(const Json& json, int indent = -1);

// A value and the way to it. Each accessor throws an InputError that names both.
// Refers to `json`, which must outlive it.
class Field {
 public:
  Field(const Json& json, std::string source, std::string name = "");

  const Json& json() const { return *json_; }
  // A null counts as absent.
  bool Has(std::string_view key) const;
  Field operator[](std::string_view key) const;
  std::vector<Field> Items() const;
  const Json::object_t& Members() const;

  int64_t Integer(int64_t least, int64_t most) const;
  std::vector<int64_t> Integers(int64_t least, int64_t most) const;
  uint64_t Unsigned() const;
  double Number(double least, double most) const;
  bool Boolean() const;
  const std::string& Text() const;

  // Throws "<source>: <name> is <value>, but <demand>".
  [[noreturn]] void Reject(std::string_view demand) const;

 private:
  Field Item(size_t index) const;

  const Json* json_;
  std::string source_;
  std::string name_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_JSON_H_
