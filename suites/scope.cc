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

CaseBuilder::CaseBuilder(const Scope& scope, const TokenRange& stretch, std::string block,
                         std::string name)
    : scope_(scope), stretch_(stretch) {
  case_.stream = {stretch.start, scope.seed, stretch.start > 0 && scope.context.long_fed()};
  name += stretch.start == 0 ? fmt::format(", {} fed", WithCommas(stretch.length))
                             : fmt::format(", {} {}", case_.stream.fed ? "fed up to" : "planted at",
                                           WithCommas(stretch.start));
  case_.label = {"", std::move(name), std::move(block), scope.context.tokens};
  case_.knobs = scope.knobs;
}

CaseBuilder& CaseBuilder::Add(const Step& step) {
  case_.steps.push_back(step);
  cursor_.Take(step);
  return *this;
}

CaseBuilder& CaseBuilder::Prompt(int64_t count, int64_t kept, int64_t branch) {
  return Add({Step::Kind::kPrompt, count, Logits::kLast, std::min(kept, count), true, branch});
}

CaseBuilder& CaseBuilder::BeginDirty() {
  // Planting overwrites all that a few stray tokens would leave.
  if (stretch_.start > 0) return Begin();
  return Do(Step::Kind::kBeginOther)
      .Stray(std::min(scope_.length / 2, 2 * scope_.config.window) | 1)
      .Begin();
}

CaseBuilder& CaseBuilder::Feed(int64_t count, Logits logits) {
  return count == 0 ? *this : Add({Step::Kind::kFeed, count, logits});
}

CaseBuilder& CaseBuilder::Block(int64_t count, Logits logits) {
  // A speed counts only under the user's own knobs.
  const bool timed = case_.knobs == scope_.knobs;
  return count == 0 ? *this : Add({Step::Kind::kFeed, count, logits, 0, timed});
}

CaseBuilder& CaseBuilder::Stray(int64_t count, int64_t kept) {
  return count == 0 ? *this
                    : Add({Step::Kind::kStray, count, kept > 0 ? Logits::kAll : Logits::kNone, kept,
                           kept > 0});
}

CaseBuilder& CaseBuilder::Blocks(int64_t size, int64_t total) {
  for (total = std::min(total, left()); total >= size; total -= size) Block(size);
  return Feed(total, Logits::kAll);
}

void CaseBuilder::AddTo(std::vector<Case>& cases, bool needs_reference) {
  case_.needs_reference = needs_reference;
  if (!case_.IsValid(scope_.config)) case_.steps.clear();
  cases.push_back(case_);
}

}  // namespace lockstep
