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
  // None means 4k fed, and 32k and 1m planted, as far as the model goes.
  std::vector<Context> contexts;
  // By default 5, and on top of that the time for feeding long contexts.
  std::optional<double> minutes;
  uint64_t seed = 0;
  Knobs knobs;
  double least_timeout = 60;  // Seconds of silence before a subject can count as hung.
  // Is told, often, how many of how many cases are done and what is going on.
  std::function<void(size_t, size_t, const std::string&)> progress = [](size_t, size_t,
                                                                        const std::string&) {};
};

// "32k:fed", "32k:planted", or "32k": fed if there is time.
Context ParseContext(std::string_view text);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_CHECK_OPTIONS_H_
