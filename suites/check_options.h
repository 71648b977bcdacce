// What a check is asked to do.
#ifndef LOCKSTEP_SUITES_CHECK_OPTIONS_H_
#define LOCKSTEP_SUITES_CHECK_OPTIONS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "suites/scope.h"

namespace lockstep {

struct CheckOptions {
  std::vector<std::string> suites;  // None means all.
  std::vector<int64_t> blocks = {1, 128, 256, 512};
  bool blocks_named = false;
  // None means 4k fed, and 32k and 1m planted, as far as the model goes.
  std::vector<Context> contexts;
  // The work to plan for, at the nominal speeds. A long prefill comes on top.
  double budget_minutes = 5;
  std::optional<double> minutes;  // A deadline. It changes no case, but may leave some undecided.
  bool fail_fast = false;
  // These two are for the checkpoints that an external engine is given.
  bool without_engram = false;
  bool bfloat16 = false;
  uint64_t seed = 0;
  Knobs knobs;
  double least_timeout = 60;  // Seconds of silence before a subject can count as hung.
  // Is told, often, how many of how many cases are done and what is going on.
  std::function<void(size_t, size_t, const std::string&)> progress = [](size_t, size_t,
                                                                        const std::string&) {};
  // Is given the plan, and each failure as it happens, a line at a time.
  std::function<void(const std::string&)> say = [](const std::string&) {};

  bool HasTime(double seconds) const { return !minutes || seconds < 60 * *minutes; }
};

inline constexpr std::string_view kInterrupted = "the check was interrupted";
inline constexpr std::string_view kFailedFast = "--fail-fast ended the check at its first failure";

// "about 40 s", "about 7 minutes".
std::string DurationText(double seconds);

// "32k:fed", "32k:planted", or "32k": fed unless the model is too large for that.
Context ParseContext(std::string_view text);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_CHECK_OPTIONS_H_
