// Progress on a terminal.
#ifndef LOCKSTEP_CLI_PROGRESS_H_
#define LOCKSTEP_CLI_PROGRESS_H_

#include <unistd.h>

#include <cstdio>
#include <functional>
#include <string>

#include "base/error.h"
#include "base/stopwatch.h"

namespace lockstep::cli {

// One line, rewritten ten times a second and erased at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Erase(); }

  auto Callback() { return std::bind_front(&ProgressLine::Show, this); }

  // A line that stays, on standard output and at once.
  void Print(const std::string& text) const {
    Erase();
    std::puts(Excerpt(text, 2000).c_str());
    std::fflush(stdout);
  }

  void Erase() const {
    if (shown_at_ >= 0) std::fputs("\r\x1B[K", stderr);
  }

 private:
  void Show(size_t done, size_t total, const std::string& doing) {
    const double now = stopwatch_.seconds();
    if (!on_terminal_ || now < shown_at_ + 0.1) return;
    shown_at_ = now;
    const std::string line = fmt::format("[{}/{}, {:.0f} s] {}", done, total, now, doing);
    fmt::print(stderr, "\r{}\x1B[K", Excerpt(line, 76));
  }

  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Stopwatch stopwatch_;
  double shown_at_ = -1;
};

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_PROGRESS_H_
