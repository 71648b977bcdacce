// A case is plain data: a stream of tokens, and one way of feeding it.
#ifndef LOCKSTEP_HARNESS_CASES_CASE_H_
#define LOCKSTEP_HARNESS_CASES_CASE_H_

#include <array>
#include <compare>
#include <set>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "model/config.h"
#include "reports/check_report.h"

namespace lockstep {

// An endless run of seeded tokens from the position `start` on.
struct TokenStream {
  int64_t start = 0;
  uint64_t seed = 0;
  // Where the state at a start above 0 comes from: the subject's long prefill of the stream from 0,
  // which this one then continues, or else planting.
  bool fed = false;

  bool planted() const { return start > 0 && !fed; }
  std::vector<int32_t> Tokens(const Config& config, int64_t count) const;

  auto operator<=>(const TokenStream&) const =
      default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

struct Step {
  enum class Kind {
    // Go to the stream's start, in the same buffers, and then `count` tokens on. Past position 0,
    // the comparison's state after them is written if it has one, and otherwise they are fed.
    kBegin,
    kBeginOther,  // Go to that position with another planted state, or reset.
    kFeed,        // The stream's next `count` tokens.
    kStray,       // `count` tokens, of which only the first `kept` are the stream's.
    kSave,
    kRestore,
    kRestoreDamaged,  // The snapshot with a bit flipped near its end: refused, and nothing changes.
    kRestoreForeign,  // Likewise one from a checkpoint that differs in one tensor.
    kReopen,          // Replace the subject by a new one. Its store stays.
    kSwitch,          // Go over to the other of two sequences on the same engine.
    kPrompt,          // `count` tokens: the first `kept` of the trunk, then those of `branch`.
    kGenerate,  // The first `kept` tokens as a prompt. Its greedy reply must go on to `count`.
  };

  Kind kind;
  int64_t count = 0;
  Logits logits = Logits::kNone;
  int64_t kept = 0;
  bool timed = false;  // Counts towards the speed in the table.
  int64_t branch = 0;

  bool SendsPrompt() const { return kind == Kind::kPrompt || kind == Kind::kGenerate; }
};

struct Case {
  CaseLabel label;
  TokenStream stream;
  Knobs knobs;
  std::vector<Step> steps;
  // Changes to the shape of toy, as JSON, if the case brings its own model. The stream's seed makes
  // the weights.
  std::string shape;
  std::string probe{};     // For an external engine: the group whose text and checkpoint it uses.
  std::string left_out{};  // Why it is not run, if so.
  bool needs_reference = false;  // The subject's own cold prefill would show nothing here.
  bool cold_run = false;  // The reference would take too long, so that prefill stands in for it.
  bool long_prefill = false;  // It stands for the long prefill itself.

  // How many of the stream's tokens it uses.
  int64_t Length() const;
  // One past the farthest position that it reaches.
  int64_t End() const;
  // Whether each step can follow those before it, within the model's context.
  bool IsValid(const Config& config) const;
  // The block sizes that it tries: those that it feeds after a prefix, and the one that it names.
  std::set<int64_t> BlockSizes() const;

  // How often it gives the subject tokens, and how many in all.
  int64_t Feeds() const;
  int64_t TokensFed() const;
};

// "a prompt of 300 tokens", in a few words.
std::string StepText(const Step& step, const TokenStream& stream);

// "in a block of 127 that starts at the odd position 255, after a restore", for the step at
// `index`, which finds the subject at `position`.
std::string StepCircumstances(const Case& c, size_t index, int64_t position);

// What is special about that step, to begin a sentence with: "after a restore, ". Often nothing.
std::string StepTrigger(const Case& c, size_t index, int64_t position);

// Follows where each step leaves the subject.
class StepCursor {
 public:
  // Tokens since the stream's start.
  int64_t offset() const { return here_.offset; }
  // Whether they are all the stream's own.
  bool on_stream() const { return here_.on_stream; }

  bool CanTake(const Step& step) const;
  void Take(const Step& step);

 private:
  struct Spot {
    int64_t offset = 0;
    bool on_stream = false;
    bool begun = false;
  };

  Spot here_, other_, saved_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_CASE_H_
