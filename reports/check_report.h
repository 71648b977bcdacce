// The result of `lockstep check`, as plain data, and its renderings.
#ifndef LOCKSTEP_REPORTS_CHECK_REPORT_H_
#define LOCKSTEP_REPORTS_CHECK_REPORT_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

enum class Status { kPass, kFail, kSkip };
// These are the exit statuses too.
enum class Verdict { kPass = 0, kFail = 1, kUndecided = 3 };

// What a case's results were held to.
enum class Against {
  kReference,
  kColdRun,  // The subject's own, in one feed: used where the reference would take too long.
};

std::string_view Name(Status status);
std::string_view Name(Verdict verdict);
std::string_view Name(Against against);

// Where a case stands in the table.
struct CaseLabel {
  std::string suite;
  std::string name;
  std::string block;    // A block size, "whole" or "mixed".
  int64_t context = 0;  // The context that was asked for.
};

struct CaseResult {
  CaseLabel label;
  int64_t start = 0;  // Above 0: the state there was planted, not fed.
  int64_t end = 0;
  Status status = Status::kSkip;
  Against against = Against::kReference;
  std::string detail;  // Why it failed or was skipped.

  int64_t logit_rows = 0;  // Compared.
  int64_t states = 0;      // Likewise.
  int64_t timed_tokens = 0;
  double timed_seconds = 0;  // 0 if this case's speed says nothing about its cell of the table.
  int64_t peak_bytes = 0;
  double seconds = 0;  // All of the case, comparisons included.

  bool planted() const { return start > 0; }
};

struct CheckReport {
  std::string model;
  std::string revision;
  std::string isa;
  int64_t threads = 0;
  std::map<std::string, std::string> knobs;
  uint64_t seed = 0;
  double minutes_allowed = 0;
  double seconds = 0;
  std::vector<CaseResult> cases;

  int64_t Count(Status status) const;
  // A pass needs no failure and, in every suite, at least one case that ran.
  Verdict verdict() const;
};

// How far the cases that passed went in one context.
struct Reach {
  int64_t context = 0;
  bool planted = false;
  int64_t end = 0;            // Of any case that passed.
  int64_t reference_end = 0;  // Of those held to the reference.
};
std::vector<Reach> Reaches(const CheckReport& report);

std::string RenderText(const CheckReport& report);
std::string RenderJson(const CheckReport& report);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_CHECK_REPORT_H_
