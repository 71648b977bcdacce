#include "suites/scope.h"

#include <algorithm>

#include "model/units.h"

namespace lockstep {

int64_t Scope::FullLength() const {
  if (!context.planted) return context.tokens;
  return std::max(*std::ranges::max_element(blocks), config.window + 1) + 2;
}

Stretch Scope::Take(int64_t least) const {
  const int64_t tokens = std::max(length, least);
  if (!context.planted) return {0, tokens};
  const int64_t end = std::min(context.tokens + tokens / 2, config.max_context);
  return {std::max<int64_t>(1, end - tokens), tokens};
}

CaseWriter::CaseWriter(const Scope& scope, const Stretch& stretch, std::string block,
                       std::string name)
    : scope_(scope), stretch_(stretch) {
  name += stretch.start == 0 ? fmt::format(", {} fed", WithCommas(stretch.length))
                             : fmt::format(", planted at {}", WithCommas(stretch.start));
  case_.label = {"", std::move(name), std::move(block), scope.context.tokens};
  case_.line = {stretch.start, scope.seed};
  case_.knobs = scope.knobs;
}

CaseWriter& CaseWriter::Add(const Step& step) {
  case_.steps.push_back(step);
  walker_.Take(step);
  fits_ = fits_ && stretch_.start + offset() <= scope_.config.max_context;
  return *this;
}

CaseWriter& CaseWriter::BeginDirty() {
  // Planting overwrites all that a few stray tokens would leave.
  if (stretch_.start > 0) return Begin();
  return Do(Step::Kind::kBeginOther)
      .Stray(std::min(scope_.length / 2, 2 * scope_.config.window) | 1)
      .Begin();
}

CaseWriter& CaseWriter::Feed(int64_t count, Logits logits) {
  return count == 0 ? *this : Add({Step::Kind::kFeed, count, logits});
}

CaseWriter& CaseWriter::Block(int64_t count, Logits logits) {
  // A speed counts only under the user's own knobs.
  const bool timed = case_.knobs == scope_.knobs;
  return count == 0 ? *this : Add({Step::Kind::kFeed, count, logits, 0, timed});
}

CaseWriter& CaseWriter::Stray(int64_t count, int64_t kept) {
  return count == 0 ? *this
                    : Add({Step::Kind::kStray, count, kept > 0 ? Logits::kAll : Logits::kNone, kept,
                           kept > 0});
}

CaseWriter& CaseWriter::Blocks(int64_t size, int64_t total) {
  for (total = std::min(total, left()); total >= size; total -= size) Block(size);
  return Feed(total, Logits::kAll);
}

void CaseWriter::AddTo(std::vector<Case>& cases, bool needs_reference) {
  case_.needs_reference = needs_reference;
  if (fits_) cases.push_back(case_);
}

}  // namespace lockstep
