// A probe is a text for a checkpoint whose logits then show one mechanism, with nothing in between
// that would magnify rounding. Every top-k on the way is clear by a wide margin, or chooses among
// rows that look alike.
#ifndef LOCKSTEP_SUITES_PROBES_PROBE_H_
#define LOCKSTEP_SUITES_PROBES_PROBE_H_

#include <functional>
#include <string>
#include <vector>

#include "harness/cases/case_tokens.h"
#include "model/config.h"

namespace lockstep {

using Text = std::vector<int32_t>;

// Some logits, and how far they may be from lockstep's own.
struct Readout {
  enum class Rule {
    kEach,  // Each logit, against the largest of them.
    kRms,   // The root mean square of the errors, against that of the logits.
  };

  std::string shows;
  int64_t first = 0;  // The logits are first, first + stride, and so on.
  int64_t count = 0;
  Rule rule = Rule::kEach;
  double tolerance = 0;
  // The size that `tolerance` is a share of is the largest over this many positions. Where the
  // logits are dark, it is the next size that they show, or else the last.
  int64_t reach = 4;
  double least_allowed = 0.03;  // An error that is always allowed. Smaller logits are dark.
  int64_t stride = 1;

  // Rounding is noise, and a bug is a bias. So one gain is fitted between the expected and the
  // observed values of a whole case, if that has `gain_rows` positions. 0 for no such test.
  double gain_tolerance = 0;
  int64_t gain_rows = 48;

  int64_t layer = kNone;
  int64_t item = kNone;  // A head, a pair or the like, for the diagnosis.
  bool control = false;  // It only informs the diagnosis, and cannot fail.
  // Where it applies. Everywhere, if not given.
  std::function<bool(const Text& text, int64_t position)> where = nullptr;
  // Whether its logit number `i` is decided by a wide margin there. All are, if not given.
  std::function<bool(const Text& text, int64_t position, int64_t i)> decided = nullptr;

  int64_t Logit(int64_t i) const { return first + i * stride; }
};

struct Evidence;

// Readouts that are diagnosed together.
struct ReadoutGroup {
  std::string subject;  // With its verb, as in "routing weights are".
  std::vector<Readout> readouts{};
  // The mechanism that is wrong. It is empty unless the evidence singles one out.
  std::function<std::string(const Evidence&)> explain = nullptr;
  // Fails only if every readout does. Other probes test the readouts one by one.
  bool fails_together = false;
  // The revision of the model's code that the engine follows, or nothing.
  std::function<std::string(const Evidence&)> revision = nullptr;
};

// What a probe shows, or relies on. They are bits of a set.
enum Mechanism : uint32_t {
  kHead = 1 << 0,
  kWriting = 1 << 1,
  kExperts = 1 << 2,
  kRouting = 1 << 3,
  kAttention = 1 << 4,
  kWindow = 1 << 5,
  kSoftmax = 1 << 6,
  kRows = 1 << 7,
  kRope = 1 << 8,
  kPicks = 1 << 9,
  kEngram = 1 << 10,
  kMixing = 1 << 11,
  kSlots = 1 << 12,
  kDrafts = 1 << 13,
  kEveryMechanism = (1 << 12) - 1,  // Of one sequence of the text model.
};

// The ways in which a probe's text is fed. suites/outside/cases.cc has the steps.
enum class Schedules {
  kFormula,   // A prefill, small blocks and decode steps.
  kState,     // Every way of feeding, and a restore.
  kFewFeeds,  // A prefill and decode steps, as each feed is slow.
  kFewFeedsAndRestore,
  kPrompts,
  kPromptsAndRestart,
  kRestart,
  kLongBlock,
  kPrefills,  // With only their last logits.
  kRings,
  kFar,
  kShortBatches,  // From here on, `probes --out` has no use for them.
  kLongBatches,
  kRollbacks,
  kDrafts,
  kInsideChunks,  // From here on they are for servers alone.
  kReplies,
  kConcurrentReplies,
};

struct ReturnedDraft;
struct Finding;

struct Probe {
  std::string suite;
  std::string name;
  Mechanism mechanism = kHead;
  // If a probe of one of these or of its own mechanism has failed, its failure may just follow.
  uint32_t needs = 0;
  std::vector<ReadoutGroup> groups{};
  // Texts of two seeds leave different states at the focus, in every piece that the probe shows.
  TextMaker text = nullptr;
  int64_t length = 0;  // Of its texts.
  int64_t focus = 0;   // Most happens in the tokens after this position.
  Schedules schedules = Schedules::kFormula;
  int64_t steps = 8;       // Decode steps from the focus on that it needs.
  int64_t zero_logit = 0;  // Always 0, so it gives away what log-probabilities have subtracted.
  // Is given an engine's draft and lockstep's. It returns the largest error, as a share of what is
  // allowed, and above 1 it fills in the finding.
  std::function<double(const ReturnedDraft&, const Draft& expected, Finding&)> compare_draft =
      nullptr;
  // The name of a probe on another checkpoint, which fills the prefix cache for this one.
  std::string follows{};
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_PROBE_H_
