// How a case, and a whole run, came out.
#ifndef LOCKSTEP_REPORTS_VERDICT_H_
#define LOCKSTEP_REPORTS_VERDICT_H_

#include <string_view>

namespace lockstep {

enum class Status { kPass, kFail, kSkip };
// These are the exit statuses too.
enum class Verdict { kPass = 0, kFail = 1, kUndecided = 3 };

constexpr std::string_view Name(Status status) {
  return status == Status::kPass ? "pass" : status == Status::kFail ? "fail" : "skip";
}

constexpr std::string_view Name(Verdict verdict) {
  return verdict == Verdict::kPass ? "pass" : verdict == Verdict::kFail ? "fail" : "undecided";
}

constexpr std::string_view UppercaseName(Verdict verdict) {
  return verdict == Verdict::kPass ? "PASS" : verdict == Verdict::kFail ? "FAIL" : "UNDECIDED";
}

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_VERDICT_H_
