// A case is plain data: a stream of tokens, and one way of feeding it.
#ifndef LOCKSTEP_HARNESS_CASES_CASE_H_
#define LOCKSTEP_HARNESS_CASES_CASE_H_

#include <array>
#include <compare>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "harness/subject/subject.h"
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
  // A case's text 0 is this stream. Each of its other texts has a seed of its own, and starts at 0.
  TokenStream OfText(int64_t text) const;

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
    kSwitch,          // From here on, slots 0 and 1 change their numbers.
    kPrompt,          // `count` tokens: the first `kept` of the trunk, then those of `branch`.
    kGenerate,  // The first `kept` tokens as a prompt. Its greedy reply must go on to `count`.
    kDraft,     // A draft after the tokens so far. Nothing changes.
  };

  Kind kind;
  int64_t count = 0;
  Logits logits = Logits::kNone;
  int64_t kept = 0;
  bool timed = false;  // Counts towards the speed in the table.
  int64_t branch = 0;
  int64_t slot = 0;
  int64_t text = 0;    // Of a begin or a reply. A slot keeps its text, and a snapshot too.
  int64_t reject = 0;  // Of a feed with all logits: so many of its tokens are taken back.
  // Feeds that follow each other with the same number above 0 are one batch. Such replies are asked
  // for at the same time.
  int64_t batch = 0;

  bool Feeds() const { return kind == Kind::kFeed || kind == Kind::kStray; }
  // How many tokens of a feed, from its first on, are those of the slot's text.
  int64_t OwnTokens() const { return kind == Kind::kFeed ? count : kept; }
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
  int64_t Length() const { return Lengths().at(0); }
  // Likewise of each text.
  std::map<int64_t, int64_t> Lengths() const;
  SlotLimits Limits() const;
  // The steps of the batch that the step at `index` is in, or that step alone.
  std::span<const Step> BatchAt(size_t index) const;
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

// Follows where each step leaves the subject's sequences.
class StepCursor {
 public:
  struct Spot {
    int64_t text = 0;
    int64_t offset = 0;      // Tokens since the text's start.
    bool on_stream = false;  // They are all the text's own, and were fed.
    bool prompted = false;   // They are all the text's own, and came as a prompt.
    bool begun = false;

    int64_t Position(const TokenStream& stream) const { return stream.OfText(text).start + offset; }
  };

  // The subject's slot for the step, and where that stands.
  int64_t SlotOf(const Step& step) const {
    return switched_ && step.slot < 2 ? 1 - step.slot : step.slot;
  }
  Spot At(const Step& step) const { return InSlot(SlotOf(step)); }
  Spot InSlot(int64_t slot) const { return spots_.contains(slot) ? spots_.at(slot) : Spot(); }
  // These two are for steps that name no slot.
  int64_t offset() const { return At({}).offset; }
  bool on_stream() const { return At({}).on_stream; }

  bool CanTake(const Step& step) const;
  void Take(const Step& step);

 private:
  bool FitsItsBatch(const Step& step) const;

  std::map<int64_t, Spot> spots_;
  Spot saved_;
  bool switched_ = false;
  std::vector<Step> batch_;  // The latest steps, if they are of one batch.
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_CASE_H_
