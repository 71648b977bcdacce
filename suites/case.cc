#include "suites/case.h"

#include <algorithm>

#include "model/random.h"

namespace lockstep {

std::vector<int32_t> Line::Tokens(const Config& config, int64_t count) const {
  return Random(seed, fmt::format("line from {}", start)).Tokens(count, config.vocab);
}

int64_t Case::Length() const {
  int64_t length = 0;
  Walker walker;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kStray && step.kept > 0) {
      length = std::max(length, walker.offset() + step.kept);
    }
    walker.Take(step);
    if (walker.on_line()) length = std::max(length, walker.offset());
  }
  return length;
}

void Walker::Take(const Step& step) {
  switch (step.kind) {
    case Step::Kind::kBegin:
    case Step::Kind::kBeginOther:
    case Step::Kind::kReopen:
      offset_ = step.count;
      on_line_ = step.kind == Step::Kind::kBegin;
      break;
    case Step::Kind::kFeed:
      LOCKSTEP_ASSERT(on_line_);
      offset_ += step.count;
      break;
    case Step::Kind::kStray:
      LOCKSTEP_ASSERT(on_line_ || step.kept == 0);
      offset_ += step.count;
      on_line_ = false;
      break;
    case Step::Kind::kSave:
      saved_offset_ = offset_;
      saved_on_line_ = on_line_;
      break;
    case Step::Kind::kRestore:
      offset_ = saved_offset_;
      on_line_ = saved_on_line_;
      break;
  }
}

}  // namespace lockstep
