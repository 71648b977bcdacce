#include "harness/protocol/engine_log.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxLogBytes = int64_t{16} << 20;
constexpr size_t kLogEndBytes = 4096;
constexpr std::string_view kLogTitle = "# lockstep: what the engine printed\n";

}  // namespace

EngineLog::EngineLog(const Path& path)
    : file_(path.empty() ? nullptr : std::fopen(path.c_str(), "we"), std::fclose) {
  if (!file_ && !path.empty()) RefuseWithErrno(path, "write");
  Add(kLogTitle);
  ForgetEnd();
}

bool EngineLog::IsOurs(const Path& path) {
  return FileStartsWith(path, kLogTitle) || (is_regular_file(path) && is_empty(path));
}

void EngineLog::Add(std::string_view text) {
  if (file_ && bytes_ < kMaxLogBytes) {
    std::fwrite(text.data(), 1, text.size(), file_.get());
    std::fflush(file_.get());
  }
  bytes_ += std::ssize(text);
  end_ += text;
  end_.erase(0, end_.size() - std::min(end_.size(), kLogEndBytes));
}

std::string EngineLog::End(int most_lines, size_t line_bytes) const {
  std::string_view rest = end_;
  std::string shown;
  for (int lines = 0; !rest.empty() && lines < most_lines;) {
    const size_t start = rest.find_last_of("\r\n") + 1;
    if (start < rest.size()) {
      shown.insert(0, Excerpt(rest.substr(start), line_bytes) + "\n");
      ++lines;
    }
    rest = rest.substr(0, std::max<size_t>(start, 1) - 1);
  }
  return shown;
}

}  // namespace lockstep
