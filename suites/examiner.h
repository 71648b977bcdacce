// Runs a schedule's cases, each against the best judge that there is time for.
#ifndef LOCKSTEP_SUITES_EXAMINER_H_
#define LOCKSTEP_SUITES_EXAMINER_H_

#include <map>
#include <optional>

#include "suites/long_feed.h"
#include "suites/schedule.h"
#include "suites/supervisor.h"

namespace lockstep {

// It keeps the reference's answers, so it can examine one subject after another at no more cost.
class Examiner {
 public:
  // Is given each case with its place in the schedule's list, and says whether to go on.
  using Listener = std::function<bool(size_t index, const Case&, const CaseResult&)>;

  Examiner(const Model& model, const Schedule& schedule, const CheckOptions& options);

  // Runs the reference along the shared lines and the cheap ones, side by side.
  void LearnAhead();

  // In a child process. With `once_per_suite`, a suite that has failed skips its other cases.
  void Examine(const SubjectMaker& make_subject, const Listener& listener,
               bool once_per_suite = false);

 private:
  struct SharedLine {
    int64_t cases_left = 0;
    std::optional<ReferenceJudge> judge;
  };

  // All of these run in the child.
  CaseResult RunOrSkip(const Rig& rig, const Case& c);
  CaseResult RunOnOwnModel(const Rig& rig, const Case& c) const;
  std::optional<CaseResult> AdvanceThePass(const Rig& rig, const Case& c);
  CaseResult RunOnLine(const Rig& rig, const Case& c);
  CaseResult RunWith(const Rig& rig, const Case& c, const Judge& judge);
  Origin OriginOf(const Line& line) const;

  const Model& model_;
  const Schedule& schedule_;
  const CheckOptions& options_;
  Pace pace_;
  std::map<Line, SharedLine> lines_;
  std::array<double, 2> learning_seconds_{};  // On lines that are not fed, and on those that are.
  std::optional<LongFeed> long_feed_;
  bool pass_is_lost_ = false;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_EXAMINER_H_
