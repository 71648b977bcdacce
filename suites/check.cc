#include "suites/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <map>
#include <numeric>
#include <set>

#include "kernels/cpu/cpu_backend.h"
#include "model/units.h"
#include "suites/meters.h"
#include "suites/pace.h"
#include "suites/run_case.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestFedByDefault = 8192;
constexpr int64_t kShortestLine = 4;
// Of the time allowed: what the reference is given for the shared lines, the most that it may take
// for them, and what it is given for the other lines.
constexpr double kSharedLinesShare = 0.45;
constexpr double kSharedLinesLimit = 0.6;
constexpr double kOtherLinesShare = 0.2;
// A line this cheap is worked out together with the shared ones.
constexpr double kCheapLineShare = 0.002;

std::vector<Suite> ChosenSuites(const std::vector<std::string>& names) {
  std::vector<std::string_view> known;
  std::vector<Suite> chosen;
  for (const Suite& suite : kSuites) {
    known.push_back(suite.name);
    if (names.empty() || std::ranges::count(names, suite.name) > 0) chosen.push_back(suite);
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0) {
      Refuse("--suites: '{}' is no suite; there are {}", Excerpt(name), fmt::join(known, ", "));
    }
  }
  return chosen;
}

// In ascending order, each at its full length.
std::vector<Scope> ChosenScopes(const Config& config, const CheckOptions& options) {
  std::set<std::pair<int64_t, bool>> contexts;
  for (const Context& context : options.contexts) {
    if (context.tokens > config.max_context) {
      Refuse("--contexts: {} is past the model's context of {} tokens", ShortCount(context.tokens),
             config.max_context);
    }
    contexts.emplace(context.tokens, context.planted);
  }
  if (contexts.empty()) {
    contexts.emplace(std::min<int64_t>(4096, config.max_context), false);
    for (const int64_t far : {1 << 15, 1 << 20}) {
      if (config.max_context > 4096) contexts.emplace(std::min(far, config.max_context), true);
    }
  }
  const std::set<int64_t> blocks(options.blocks.begin(), options.blocks.end());
  if (blocks.empty() || *blocks.rbegin() > kMaxContext)
    Refuse("--blocks: needs sizes from 1 to {}", kMaxContext);
  std::vector<Scope> scopes;
  for (const auto& [tokens, planted] : contexts) {
    const int64_t shorter = scopes.empty() ? 0 : scopes.back().context.tokens;
    scopes.push_back({config,
                      options.knobs,
                      {blocks.begin(), blocks.end()},
                      options.seed,
                      {tokens, planted},
                      shorter,
                      0});
    scopes.back().length =
        std::min(scopes.back().FullLength(), config.max_context - (planted ? 1 : 0));
  }
  return scopes;
}

// Shortens the shared lines until the reference can run along them in `seconds`. What a cheap line
// leaves over goes to the costlier ones.
void FitLines(std::vector<Scope>& scopes, const Pace& pace, double seconds) {
  const auto cost = [&](const Scope* scope) {
    return pace.reference.Seconds(pace.ReferenceWork(scope->Take(1).start, scope->length));
  };
  std::vector<Scope*> cheapest_first;
  cheapest_first.reserve(scopes.size());
  for (Scope& scope : scopes) cheapest_first.push_back(&scope);
  std::ranges::sort(cheapest_first, {}, cost);
  auto left = static_cast<double>(scopes.size());
  for (Scope* scope : cheapest_first) {
    while (scope->length > kShortestLine && cost(scope) > seconds / left) {
      scope->length = std::max(scope->length * 7 / 8, kShortestLine);
    }
    seconds -= cost(scope);
    --left;
  }
}

class Check {
 public:
  Check(const Model& model, const SubjectMaker& make_subject, const CheckOptions& options)
      : model_(model),
        make_subject_(make_subject),
        options_(options),
        allowed_seconds_(60 * options.minutes),
        suites_(ChosenSuites(options.suites)),
        scopes_(ChosenScopes(model.config(), options)),
        pace_(model, *make_subject(options.knobs)) {}

  std::vector<CaseResult> Run() {
    FitLines(scopes_, pace_, kSharedLinesShare * SecondsLeft());
    for (const Scope& scope : scopes_) {
      for (const Suite& suite : suites_) {
        for (Case& c : suite.cases(scope)) {
          c.label.suite = suite.name;
          ++lines_[c.line].cases_left;
          cases_.push_back(std::move(c));
        }
      }
    }
    LearnSharedLines();
    std::vector<CaseResult> results(cases_.size());
    for (const size_t i : Order()) {
      results[i] = RunOrSkip(cases_[i]);
      ++done_;
      if (--lines_[cases_[i].line].cases_left == 0) lines_.erase(cases_[i].line);
    }
    return results;
  }

  double seconds() const { return stopwatch_.seconds(); }

 private:
  struct SharedLine {
    int64_t cases_left = 0;
    std::optional<ReferenceJudge> judge;
  };

  double SecondsLeft() const { return allowed_seconds_ - seconds(); }
  double SubjectSeconds(const Case& c) const { return pace_.subject.Seconds(pace_.CaseWork(c)); }

  // Side by side: no speed is being measured yet.
  void LearnSharedLines() {
    std::map<Line, int64_t> lengths;
    for (const Case& c : cases_) {
      if (IsShared(c) || IsCheap(c)) lengths[c.line] = std::max(lengths[c.line], c.Length());
    }
    const double until = seconds() + kSharedLinesLimit * SecondsLeft();
    std::vector<std::future<void>> jobs;
    jobs.reserve(lengths.size());
    for (const auto& job : lengths) {
      jobs.push_back(std::async(std::launch::async, [&, shared = &lines_[job.first]] {
        shared->judge.emplace(model_, job.first).Learn(job.second, [&] {
          return seconds() < until;
        });
      }));
    }
    for (std::future<void>& job : jobs) {
      while (job.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
        GoOn("the reference works out the answers");
      }
      job.get();
    }
  }

  // If time may run out, the suites and contexts take turns, each with its cheapest case first.
  std::vector<size_t> Order() const {
    std::vector<size_t> order(cases_.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<double> costs;
    costs.reserve(cases_.size());
    for (const Case& c : cases_) costs.push_back(SubjectSeconds(c));
    if (std::reduce(costs.begin(), costs.end()) < SecondsLeft() / 2) return order;
    std::ranges::stable_sort(order, {}, [&](size_t i) { return costs[i]; });
    std::map<std::pair<std::string, int64_t>, double> spent;
    for (const size_t i : order)
      costs[i] = spent[{cases_[i].label.suite, cases_[i].label.context}] += costs[i];
    std::ranges::stable_sort(order, {}, [&](size_t i) { return costs[i]; });
    return order;
  }

  // Reports progress, and says whether there is time left.
  bool GoOn(const std::string& doing) const {
    if (options_.progress) options_.progress(done_, cases_.size(), doing);
    return SecondsLeft() > 0;
  }

  bool IsShared(const Case& c) const {
    return std::ranges::any_of(scopes_, [&](const Scope& scope) {
      return scope.Take(1).start == c.line.start && c.Length() <= scope.length;
    });
  }

  bool IsCheap(const Case& c) const {
    return pace_.reference.Seconds(pace_.ReferenceWork(c.line.start, c.Length())) <
           kCheapLineShare * allowed_seconds_;
  }

  CaseResult RunOrSkip(const Case& c) {
    std::optional<ReferenceJudge>& judge = lines_[c.line].judge;
    const int64_t length = c.Length();
    const int64_t known = judge ? std::min(judge->known(), length) : 0;
    const double work = pace_.ReferenceWork(c.line.start + known, length - known);
    const double learning = pace_.reference.Seconds(work);
    const bool affordable =
        known == length || other_lines_seconds_ + learning < kOtherLinesShare * allowed_seconds_;

    if (affordable && learning + SubjectSeconds(c) < SecondsLeft()) {
      const Stopwatch stopwatch;
      if (!judge) judge.emplace(model_, c.line);
      judge->Learn(length, [&] {
        return GoOn(fmt::format("the reference is at position {}",
                                WithCommas(c.line.start + judge->known())));
      });
      if (judge->known() < length) return Skipped(c, kOutOfTime);
      pace_.reference.Learn(work, stopwatch.seconds());
      other_lines_seconds_ += stopwatch.seconds();
      return RunWith(*judge, c);
    }
    const double cold_run = pace_.subject.Seconds(pace_.FeedWork(c.line.start, length));
    if (c.needs_reference || cold_run + SubjectSeconds(c) > SecondsLeft())
      return Skipped(c, kOutOfTime);
    GoOn("a cold run for " + c.label.name);
    std::optional<ColdRunJudge> cold;
    try {
      cold.emplace(model_.config(), c.line, length, *make_subject_(options_.knobs));
    } catch (const InputError& error) {
      CaseResult failed = Skipped(c, fmt::format("in its cold run: {}", error.what()));
      failed.status = Status::kFail;
      failed.against = Against::kColdRun;
      return failed;
    }
    return RunWith(*cold, c);
  }

  CaseResult RunWith(const Judge& judge, const Case& c) {
    const std::string doing = c.label.suite + ": " + c.label.name;
    const Stopwatch stopwatch;
    CaseResult result =
        RunCase(model_.config(), c, make_subject_, judge, [&] { return GoOn(doing); });
    result.seconds = stopwatch.seconds();
    if (result.status == Status::kPass) pace_.subject.Learn(pace_.CaseWork(c), result.seconds);
    return result;
  }

  const Stopwatch stopwatch_;
  const Model& model_;
  const SubjectMaker& make_subject_;
  const CheckOptions& options_;
  const double allowed_seconds_;
  const std::vector<Suite> suites_;
  std::vector<Scope> scopes_;
  Pace pace_;
  std::vector<Case> cases_;
  std::map<Line, SharedLine> lines_;
  size_t done_ = 0;
  double other_lines_seconds_ = 0;
};

}  // namespace

Context ParseContext(std::string_view text) {
  const size_t colon = text.find(':');
  const int64_t tokens = ParseCount(text.substr(0, colon), "--contexts");
  if (colon == std::string_view::npos) return {tokens, tokens > kLongestFedByDefault};
  const std::string_view how = text.substr(colon + 1);
  if (how != "fed" && how != "planted") {
    Refuse("--contexts: '{}' must end in :fed or :planted, or have no colon", Excerpt(text));
  }
  return {tokens, how == "planted"};
}

CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options) {
  CheckReport report;
  const Knobs& knobs = options.knobs;
  report.model = model.name;
  report.revision = Name(model.revision);
  report.isa = knobs.isa == "best" ? AvailableIsas().front() : knobs.isa;
  report.threads = knobs.threads > 0 ? knobs.threads : AvailableCores();
  for (const Knob& knob : KnobTable()) {
    if (!knob.reserved()) report.knobs[std::string(knob.name)] = knob.Get(knobs);
  }
  report.seed = options.seed;
  report.minutes_allowed = options.minutes;
  Check check(model, make_subject, options);
  report.cases = check.Run();
  report.seconds = check.seconds();
  return report;
}

}  // namespace lockstep
