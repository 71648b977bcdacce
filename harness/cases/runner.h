// The one runner: it takes any subject through the steps of a case.
#ifndef LOCKSTEP_HARNESS_CASES_RUNNER_H_
#define LOCKSTEP_HARNESS_CASES_RUNNER_H_

#include "base/supervisor.h"
#include "harness/cases/comparison.h"
#include "harness/protocol/remote_subject.h"

namespace lockstep {

// Is told what comes next, and says whether there is time left for it.
using GoOn = std::function<bool(const std::string& doing)>;

// An engine in another process. It is slow to start, so it is kept from case to case, unless a
// step restarts it or it crashes. Only one runs at a time.
struct ExternalEngine {
  const EngineLog& log;
  std::unique_ptr<Subject> subject{};

  // Null while none is running.
  RemoteSubject* remote() const { return static_cast<RemoteSubject*>(subject.get()); }
};

// What a case runs on.
struct RunContext {
  const Model& model;
  const SubjectMaker& make_subject;
  Path scratch;  // A folder for its files.
  GoOn go_on;
  // Null for lockstep's engine in this process, which each case makes anew with its own knobs.
  ExternalEngine* external = nullptr;
};

// Results for a case that has not run, or not to its end.
CaseResult Undecided(const Case& c, std::string_view reason);
CaseResult LeftOut(const Case& c, std::string_view reason);
CaseResult Failed(const Case& c, std::string_view cause);
// Calls `work`. If that is refused, the case has failed `doing` it, unless the machine is to blame.
std::optional<CaseResult> TroubleOf(const Case& c, std::string_view doing,
                                    const std::function<void()>& work);
// What a child process made of the case.
CaseResult ResultOf(const Case& c, const JobOutcome& outcome);

// Compares every logit of the case's own tokens and, where the comparison knows it, the state after
// each run of feeds and after each restore. Stops at the first finding or error. An exact
// comparison must know c.Length() tokens.
//
// To `locate` is slower: it also compares the state after every step, and every stage of every
// feed.
CaseResult RunCase(const RunContext& context, const Case& c, Comparison& comparison,
                   bool locate = false);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_RUNNER_H_
