// The two ways to fail: bad input gets a message, a bug crashes.
#ifndef LOCKSTEP_BASE_ERROR_H_
#define LOCKSTEP_BASE_ERROR_H_

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

// A request that cannot be met. what() is one line that names the file, if any, and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The system refused a call. The content of the file is not to blame.
class SystemError : public InputError {
 public:
  using InputError::InputError;
};

// The system ran out of disk space, memory or file handles. That decides nothing about an engine.
class ResourceError : public SystemError {
 public:
  using SystemError::SystemError;
};

template <typename... Args>
[[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// Text from a user's file, made fit for a one-line message: short, and free of control characters.
inline std::string Excerpt(std::string_view text, size_t limit = 80) {
  std::string shown;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (shown.size() >= limit && (byte & 0xC0) != 0x80) return shown + "...";
    shown += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown;
}

[[noreturn]] inline void AssertionFailed(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "%s:%d: bug: %s does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace lockstep

// Stays on in every build.
#define LOCKSTEP_ASSERT(condition) \
  ((condition) ? void() : ::lockstep::AssertionFailed(__FILE__, __LINE__, #condition))

#endif  // LOCKSTEP_BASE_ERROR_H_
