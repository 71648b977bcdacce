#include "reports/verdict.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {

Status CombinedStatus(const std::vector<Status>& statuses) {
  for (const Status status : {Status::kFail, Status::kUndecided, Status::kPass}) {
    if (std::ranges::count(statuses, status) > 0) return status;
  }
  return Status::kSkip;
}

Verdict VerdictOf(const std::vector<Status>& statuses) {
  const Status status = CombinedStatus(statuses);
  return status == Status::kPass   ? Verdict::kPass
         : status == Status::kFail ? Verdict::kFail
                                   : Verdict::kUndecided;
}

std::string CountsText(const std::vector<Status>& statuses, std::string_view noun) {
  const auto count = [&](Status status) { return std::ranges::count(statuses, status); };
  std::string text = noun.empty() ? fmt::format("{} passed", count(Status::kPass))
                                  : WithNoun(count(Status::kPass), noun) + " right";
  text += fmt::format(", {} failed", count(Status::kFail));
  if (count(Status::kUndecided) > 0)
    text += fmt::format(", {} undecided", count(Status::kUndecided));
  if (count(Status::kSkip) > 0) text += fmt::format(", {} left out", count(Status::kSkip));
  return text;
}

std::string ReasonsText(std::string_view lead, const std::vector<std::string>& reasons) {
  constexpr size_t kMostReasons = 6;
  std::vector<std::string> distinct;
  for (const std::string& reason : reasons) {
    if (std::ranges::count(distinct, reason) == 0) distinct.push_back(reason);
  }
  std::string text;
  for (size_t i = 0; i < std::min(distinct.size(), kMostReasons); ++i)
    text += (i == 0 ? fmt::format(". {}: ", lead) : "; ") + Excerpt(distinct[i], 400);
  if (distinct.size() > kMostReasons)
    text += fmt::format("; and {} more", distinct.size() - kMostReasons);
  return text;
}

std::string_view Name(Status status) {
  return std::array{"pass", "fail", "skip", "undecided"}[static_cast<size_t>(status)];
}

std::string_view Name(Verdict verdict) {
  return verdict == Verdict::kPass ? "pass" : verdict == Verdict::kFail ? "fail" : "undecided";
}

std::string_view UppercaseName(Verdict verdict) {
  return verdict == Verdict::kPass ? "PASS" : verdict == Verdict::kFail ? "FAIL" : "UNDECIDED";
}

}  // namespace lockstep
