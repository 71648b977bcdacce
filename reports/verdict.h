// How a case, and a whole run, came out. Every command gets its verdict from VerdictOf().
#ifndef LOCKSTEP_REPORTS_VERDICT_H_
#define LOCKSTEP_REPORTS_VERDICT_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

enum class Status {
  kPass,
  kFail,
  // Left out: the user did not name it, and the engine does not offer it or the model is too large
  // or too short for it. The verdict's line says so.
  kSkip,
  // The verdict rests on it, and it could not be run or compared.
  kUndecided,
};

// These are the exit statuses too.
enum class Verdict { kPass = 0, kFail = 1, kUndecided = 3 };

// Why a case that --minutes cut off is undecided.
inline constexpr std::string_view kDeadlinePassed =
    "the deadline passed; give more --minutes, or leave that flag out";

// A failure outweighs all else. A pass needs nothing undecided, and something that passed.
Verdict VerdictOf(const std::vector<Status>& statuses);
// Likewise for a part of a run, which is skipped if all of it was.
Status CombinedStatus(const std::vector<Status>& statuses);

template <typename Range, typename Projection>
std::vector<Status> StatusesOf(const Range& items, Projection status) {
  std::vector<Status> statuses;
  statuses.reserve(std::size(items));
  for (const auto& item : items) statuses.push_back(std::invoke(status, item));
  return statuses;
}

constexpr Status PassIf(bool passed) { return passed ? Status::kPass : Status::kFail; }

// "7 passed, 0 failed" and, if there are any, ", 2 undecided" and ", 1 left out". With the noun
// "row", it begins "7 rows right".
std::string CountsText(const std::vector<Status>& statuses, std::string_view noun = "");
// ". Left out: a; b", with each reason once. Empty without any.
std::string ReasonsText(std::string_view lead, const std::vector<std::string>& reasons);

std::string_view Name(Status status);
std::string_view Name(Verdict verdict);
std::string_view UppercaseName(Verdict verdict);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_VERDICT_H_
