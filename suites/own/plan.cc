#include "suites/own/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

constexpr int64_t kShortestLine = 4;
constexpr double kDefaultSeconds = 300;
// A context is planted, if it may be, when feeding it would take more than this share of --minutes
// or, without that flag, more than this long.
constexpr double kPassShare = 0.6;
constexpr double kLongestPassSeconds = 1800;

// Also refuses the other options, before any time is spent.
std::vector<std::string> ChosenSuites(const Config& config, const CheckOptions& options) {
  for (const Context& context : options.contexts) {
    if (context.tokens <= config.max_context) continue;
    Refuse("--contexts: {} is past the model's context of {} tokens", ShortCount(context.tokens),
           config.max_context);
  }
  if (options.blocks.empty() || std::ranges::max(options.blocks) > kMaxContext) {
    Refuse("--blocks: needs sizes from 1 to {}", kMaxContext);
  }
  std::vector<std::string> known;
  known.reserve(kSuites.size());
  for (const Suite& suite : kSuites) known.emplace_back(suite.name);
  for (const std::string& name : options.suites) {
    if (std::ranges::count(known, name) > 0) continue;
    Refuse("--suites: '{}' is no suite; there are {}", Excerpt(name), fmt::join(known, ", "));
  }
  std::erase_if(known, [&](const std::string& name) {
    return !options.suites.empty() && std::ranges::count(options.suites, name) == 0;
  });
  return known;
}

std::vector<Context> DefaultContexts(const Config& config) {
  std::vector<Context> contexts = {{std::min<int64_t>(4096, config.max_context), false}};
  for (const int64_t far : {1 << 15, 1 << 20}) {
    if (config.max_context > 4096) contexts.push_back({std::min(far, config.max_context), true});
  }
  return contexts;
}

}  // namespace

CheckPlan::CheckPlan(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options)
    : options_(options),
      suites_(ChosenSuites(model.config(), options)),
      pace_(model, make_subject, options.knobs, options.least_timeout),
      allowed_seconds_(options.minutes ? 60 * *options.minutes : kDefaultSeconds) {
  ChooseScopes(model);
  FitLines(kSharedLinesShare * (SecondsLeft() - pass_seconds_));
  for (Scope& scope : scopes_) {
    scope.named = !options.suites.empty();
    for (const Suite& suite : kSuites) {
      if (std::ranges::count(suites_, suite.name) == 0) continue;
      for (Case& c : suite.cases(scope)) {
        c.label.suite = suite.name;
        if (c.shape.empty() && !c.IsValid(model.config())) c.steps.clear();
        cases_.push_back(std::move(c));
      }
    }
  }
  AddOnePassCases();
  order_.resize(cases_.size());
  std::iota(order_.begin(), order_.end(), 0);
  double seconds = pass_seconds_;
  for (const Case& c : cases_) seconds += pace_.subject.Seconds(pace_.work.OfCase(c));
  if (seconds > SecondsLeft() / 2) TakeTurns();
  FollowTheOnePass();
}

void CheckPlan::ChooseScopes(const Model& model) {
  const Config& config = model.config();
  std::set<std::pair<int64_t, bool>> contexts;
  for (Context context : options_.contexts.empty() ? DefaultContexts(config) : options_.contexts) {
    if (context.long_fed()) {
      const double seconds = pace_.subject.Seconds(pace_.work.OfPass(0, context.tokens));
      context.planted =
          context.may_be_planted &&
          seconds > (options_.minutes ? kPassShare * allowed_seconds_ : kLongestPassSeconds);
      if (context.planted) {
        notes_.push_back(fmt::format(
            "{0} is planted: feeding it would take about {1:.0f} minutes. {0}:fed insists.",
            ShortCount(context.tokens), std::ceil(seconds / 60)));
      } else {
        pass_seconds_ = std::max(pass_seconds_, seconds);
      }
    }
    contexts.emplace(context.tokens, context.planted);
  }
  if (!options_.minutes) allowed_seconds_ += 5 * pass_seconds_;
  pass_seconds_ = std::min(pass_seconds_, kPassShare * allowed_seconds_);

  const std::set<int64_t> blocks(options_.blocks.begin(), options_.blocks.end());
  for (const auto& [tokens, planted] : contexts) {
    // Feeding a context covers the positions before it, whatever is planted there too.
    int64_t shorter = 0;
    for (const Scope& scope : scopes_) {
      if (planted || !scope.context.planted) shorter = scope.context.tokens;
    }
    Scope scope{model,
                config,
                options_.knobs,
                {blocks.begin(), blocks.end()},
                options_.seed,
                {tokens, planted},
                shorter,
                scopes_.empty(),
                scopes_.size() + 1 == contexts.size()};
    scope.length = std::min(scope.FullLength(), config.max_context - (scope.midway() ? 1 : 0));
    scopes_.push_back(scope);
  }
}

// Shortens the shared lines until the reference can run along them in `seconds`. What a cheap line
// leaves over goes to the costlier ones.
void CheckPlan::FitLines(double seconds) {
  const auto cost = [&](const Scope* scope) {
    return pace_.reference.Seconds(pace_.work.OfReference(scope->Take(1).start, scope->length));
  };
  std::vector<Scope*> cheapest_first;
  cheapest_first.reserve(scopes_.size());
  for (Scope& scope : scopes_) cheapest_first.push_back(&scope);
  std::ranges::sort(cheapest_first, {}, cost);
  auto left = static_cast<double>(scopes_.size());
  for (Scope* scope : cheapest_first) {
    while (scope->length > kShortestLine && cost(scope) > seconds / left) {
      scope->length = std::max(scope->length * 7 / 8, kShortestLine);
    }
    seconds -= cost(scope);
    --left;
  }
}

void CheckPlan::AddOnePassCases() {
  std::map<TokenStream, Case> passes;
  const auto add = [&](const TokenStream& stream, int64_t length, const std::string& suite,
                       int64_t context) -> Case& {
    Case& pass = passes[stream];
    if (pass.long_prefill && pass.Length() >= length) return pass;
    const std::string name =
        fmt::format("one pass to {}, checked from {}", WithCommas(stream.start + length),
                    WithCommas(stream.start));
    pass.label = {suites_.front() == "cold" ? "cold" : suite, name, "one pass", context};
    pass.stream = stream;
    pass.knobs = options_.knobs;
    pass.steps = {{Step::Kind::kBegin}, {Step::Kind::kFeed, length, Logits::kLast}};
    pass.long_prefill = true;
    return pass;
  };
  for (const Case& c : cases_) {
    if (c.stream.fed && !c.steps.empty()) add(c.stream, c.Length(), c.label.suite, c.label.context);
  }
  // Whatever the suites and the time, the pass goes to the end, and meets the reference there.
  for (const Scope& scope : scopes_) {
    if (!scope.context.long_fed()) continue;
    const TokenRange end = scope.Around(scope.context.tokens, kShortestLine);
    add({end.start, options_.seed, true}, end.length, suites_.front(), scope.context.tokens)
        .needs_reference = true;
  }
  for (const auto& [stream, pass] : passes) cases_.push_back(pass);
}

void CheckPlan::OrderForSearch() {
  allowed_seconds_ = 1e9;
  std::ranges::stable_sort(order_, {}, [&](size_t i) {
    const Case& c = cases_[i];
    // Of two failures, the one at the lower position is the easier to follow.
    const double distance = 1 + static_cast<double>(c.stream.start) / 4096;
    return std::pair(c.label.suite == "random", pace_.work.OfCase(c) * distance);
  });
  FollowTheOnePass();
}

void CheckPlan::TakeTurns() {
  std::vector<double> costs;
  costs.reserve(cases_.size());
  for (const Case& c : cases_) costs.push_back(pace_.work.OfCase(c));
  std::ranges::stable_sort(order_, {}, [&](size_t i) { return costs[i]; });
  std::map<std::pair<std::string, int64_t>, double> spent;
  std::set<std::string> started;
  for (const size_t i : order_) {
    double& of_its_kind = spent[{cases_[i].label.suite, cases_[i].label.context}];
    of_its_kind += costs[i];
    // No verdict without a case of each suite.
    costs[i] = started.insert(cases_[i].label.suite).second ? 0 : of_its_kind;
  }
  std::ranges::stable_sort(order_, {}, [&](size_t i) { return costs[i]; });
}

void CheckPlan::FollowTheOnePass() {
  std::map<TokenStream, int64_t> ends;
  for (const Case& c : cases_) {
    if (c.long_prefill) ends[c.stream] = c.End();
  }
  std::ranges::stable_sort(order_, {}, [&](size_t i) {
    const Case& c = cases_[i];
    return c.stream.fed ? std::tuple(ends[c.stream], c.stream.start, !c.long_prefill)
                        : std::tuple<int64_t, int64_t, bool>();
  });
}

bool CheckPlan::HasTimeForMore() const {
  return options_.minutes && std::ranges::count(options_.suites, "random") > 0 && SecondsLeft() > 2;
}

Case CheckPlan::CaseAt(size_t turn) const {
  if (turn < order_.size()) return cases_[order_[turn]];
  return RandomCase(options_.knobs, options_.seed,
                    kRandomCases + static_cast<int64_t>(turn - order_.size()));
}

bool CheckPlan::IsShared(const Case& c) const {
  return std::ranges::any_of(scopes_, [&](const Scope& scope) {
    return scope.Take(1).start == c.stream.start && c.Length() <= scope.length;
  });
}

void CheckPlan::Describe(CheckReport& report) const {
  report.suites = suites_;
  for (const Scope& scope : scopes_) report.contexts.push_back(scope.context.tokens);
  report.notes = notes_;
  report.seed = options_.seed;
  report.minutes_allowed = allowed_seconds_ / 60;
  report.seconds = seconds();
}

}  // namespace lockstep
