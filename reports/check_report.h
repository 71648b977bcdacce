// The result of `lockstep check`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_CHECK_REPORT_H_
#define LOCKSTEP_REPORTS_CHECK_REPORT_H_

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reports/document.h"

namespace lockstep {

// What a case's results were compared with.
enum class Against {
  kReference,
  kColdRun,  // The subject's own, in one feed: used where the reference would take too long.
  // For an external engine.
  kProbe,   // lockstep's engine, within the probe's tolerance.
  kItself,  // Its own bits, for the same schedule.
  kNoise,   // lockstep's engine, beside the noise of rounding.
};

std::string_view Name(Against against);

// Where a case stands in the table.
struct CaseLabel {
  std::string suite;
  std::string name;
  std::string block;    // A block size, "whole" or "mixed".
  int64_t context = 0;  // The context that was asked for; 0 keeps it out of the table.
};

// One prompt, in tokens.
struct PromptCounts {
  int64_t length;
  int64_t reused;
  int64_t computed;
};

enum class FailureKind {
  kNone,
  kMismatch,  // Finite values that differ from the expected ones.
  kError,     // It refused a request, or returned what no rounding could explain.
  kCrash,     // Or it broke the protocol.
  kHang,
};

struct CaseResult {
  CaseLabel label;
  int64_t start = 0;
  int64_t end = 0;
  bool planted = false;  // The state at the start was made up, not fed.

  std::set<int64_t> blocks;  // The sizes that it feeds after a prefix.
  Status status = Status::kUndecided;
  FailureKind failure = FailureKind::kNone;
  int64_t steps_taken = 0;  // With the one that failed.
  Against against = Against::kReference;
  std::string detail;  // Why it did not pass.

  int64_t logit_rows = 0;  // Compared.
  int64_t states = 0;      // Likewise.
  int64_t timed_tokens = 0;
  double timed_seconds = 0;  // 0 if this case's speed says nothing about its cell of the table.
  int64_t peak_bytes = 0;
  int64_t device_peak_bytes = 0;
  double seconds = 0;  // All of the case, comparisons included.

  std::vector<PromptCounts> prompts;
  int64_t drafted = 0;  // Guesses that a server says it verified, and those that it accepted.
  int64_t accepted = 0;
  std::string probe;    // For an external engine, as are the next four.
  double nearness = 0;  // Its largest error, as a share of what is allowed.
  std::string log_end;
  std::string
      mechanism;  // What a probe found to be wrong, unless that may follow from another's failure.
  std::string revision;  // Of the model's code, if the case shows which one the engine follows.

  // Of a failure. The location is the smallest case's, if there is one; its tensor may be empty.
  Location location;
  std::string smallest;  // Its steps.
  int64_t smallest_feeds = 0;
  std::string smallest_detail;
  std::string repro;  // The file that holds it.
};

// To pass from one process to another of the same build.
std::vector<uint8_t> Serialised(const CaseResult& result);
CaseResult Deserialised(std::span<const uint8_t> bytes);

struct CheckReport : Provenance {
  double minutes_allowed = 0;  // 0 without a deadline.
  std::string engine;          // The name of an external one.
  std::string engine_command;  // Empty for lockstep's engine in this process.
  std::vector<std::string> can;
  std::string engine_revision;  // The one that an external engine follows, if a probe showed it.
  std::string fault;            // Planted on purpose, unless empty.
  bool interrupted = false;
  // How the verdict reaches less far than was asked, besides the cases that were left out.
  std::vector<std::string> limits;
  std::vector<std::string> notes;
  std::vector<CaseResult> cases;

  int64_t Count(Status status) const;
  // The mechanism that the first diagnosed failure names, or nothing.
  std::string Diagnosis() const;
  bool external() const { return !engine_command.empty(); }
  Verdict verdict() const;
};

// How far the cases that passed went in one context.
struct Reach {
  int64_t context = 0;
  bool planted = false;
  int64_t tried_end = 0;      // Of any case that ran.
  int64_t end = 0;            // Of any case that passed.
  int64_t reference_end = 0;  // Of those compared with the reference.
};
std::vector<Reach> Reaches(const CheckReport& report);

// One line, for the moment when it happens.
std::string FailureLine(const CaseResult& failure);
// Indented lines.
std::string FindingText(const std::string& detail, const Location& location);
// All that is known of a failure, ending in the command that replays it.
std::string FailureText(const CaseResult& failure, const std::string& engine_command = "");

std::string RenderText(const CheckReport& report);
nlohmann::json JsonOf(const CheckReport& report);
Document DocumentOf(const CheckReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_CHECK_REPORT_H_
