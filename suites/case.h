// A case is plain data: a line of tokens, and one way of feeding it.
#ifndef LOCKSTEP_SUITES_CASE_H_
#define LOCKSTEP_SUITES_CASE_H_

#include <compare>
#include <vector>

#include "engine/engine.h"
#include "model/config.h"
#include "reports/check_report.h"

namespace lockstep {

// An endless run of seeded tokens, after a state planted at `start`, or from nothing if that is 0.
struct Line {
  int64_t start = 0;
  uint64_t seed = 0;

  std::vector<int32_t> Tokens(const Config& config, int64_t count) const;
  auto operator<=>(const Line&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

struct Step {
  enum class Kind {
    // Go to the line's start, in the same buffers, and then `count` tokens on. On a planted line
    // the judge's state after them is planted, if it has one; otherwise they are fed.
    kBegin,
    kBeginOther,  // Go to that position with another planted state, or reset.
    kFeed,        // The line's next `count` tokens.
    kStray,       // `count` tokens, of which only the first `kept` are the line's.
    kSave,
    kRestore,
    kReopen,  // Replace the subject by a new one.
  };

  Kind kind;
  int64_t count = 0;
  Logits logits = Logits::kNone;
  int64_t kept = 0;
  bool timed = false;  // Counts towards the speed in the table.
};

struct Case {
  CaseLabel label;
  Line line;
  Knobs knobs;
  std::vector<Step> steps;
  bool needs_reference = false;  // Holding it to the subject's own cold run would show nothing.

  // How many of the line's tokens it uses.
  int64_t Length() const;
};

// Follows where each step leaves the subject.
class Walker {
 public:
  // Tokens since the line's start.
  int64_t offset() const { return offset_; }
  // Whether they are all the line's own.
  bool on_line() const { return on_line_; }

  void Take(const Step& step);

 private:
  int64_t offset_ = 0;
  bool on_line_ = false;
  int64_t saved_offset_ = 0;
  bool saved_on_line_ = false;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_CASE_H_
