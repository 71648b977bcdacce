#include "suites/check_options.h"

#include <cmath>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {

std::string DurationText(double seconds) {
  if (seconds < 100)
    return fmt::format("about {:.0f} s",
                       seconds < 10 ? std::ceil(seconds) : 5 * std::round(seconds / 5));
  if (seconds < 6000) return fmt::format("about {:.0f} minutes", seconds / 60);
  return fmt::format("about {:.0f} hours", seconds / 3600);
}

Context ParseContext(std::string_view text) {
  const size_t colon = text.find(':');
  const int64_t tokens = ParseCount(text.substr(0, colon), "--contexts");
  if (colon == std::string_view::npos) return {tokens, false, true};
  const std::string_view how = text.substr(colon + 1);
  if (how != "fed" && how != "planted") {
    Refuse("--contexts: '{}' must end in :fed or :planted, or have no colon", Excerpt(text));
  }
  return {tokens, how == "planted"};
}

}  // namespace lockstep
