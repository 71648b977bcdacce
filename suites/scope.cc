#include "suites/scope.h"

#include <algorithm>

#include "base/units.h"

namespace lockstep {

int64_t Scope::FullLength() const {
  if (!midway()) return context.tokens;
  const int64_t longest = std::max(*std::ranges::max_element(blocks), config.window + 1) + 2;
  return std::max<int64_t>(longest, context.planted ? 0 : 1024);
}

TokenRange Scope::Take(int64_t least) const {
  const int64_t tokens = std::max(length, least);
  return midway() ? Around(context.tokens, tokens) : TokenRange{0, tokens};
}

TokenRange Scope::Around(int64_t position, int64_t tokens) const {
  const int64_t end = std::min(position + tokens / 2, config.max_context);
  return {std::max<int64_t>(context.planted ? 1 : 0, end - tokens), tokens};
}

CaseBuilder Scope::NewCase(const TokenRange& range, std::string block, std::string name) const {
  Case c;
  c.stream = {range.start, seed, range.start > 0 && context.long_fed()};
  name += range.start == 0 ? fmt::format(", {} fed", WithCommas(range.length))
                           : fmt::format(", {} {}", c.stream.fed ? "fed up to" : "planted at",
                                         WithCommas(range.start));
  c.label = {"", std::move(name), std::move(block), context.tokens};
  c.knobs = knobs;
  return {std::move(c), range.length};
}

}  // namespace lockstep
