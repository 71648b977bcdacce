// What external engines print.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_ENGINE_LOG_H_
#define LOCKSTEP_HARNESS_PROTOCOL_ENGINE_LOG_H_

#include <cstdio>
#include <memory>
#include <string>

#include "base/files.h"

namespace lockstep {

// All that the engines of one run print. The file stops at 16 MiB.
class EngineLog {
 public:
  // With an empty path it keeps only the end.
  explicit EngineLog(const Path& path);

  // Whether lockstep wrote that file, or it holds nothing.
  static bool IsOurs(const Path& path);

  void Add(std::string_view text);
  // Its last lines, safe to print.
  std::string End(int most_lines = 12, size_t line_bytes = 200) const;
  // For when another engine begins.
  void ForgetEnd() { end_.clear(); }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  int64_t bytes_ = 0;
  std::string end_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_ENGINE_LOG_H_
