#include "suites/own/plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

constexpr int64_t kShortestStream = 4;
// A context that may be planted is, if feeding it would take longer than this many budgets.
constexpr double kLongPrefillBudgets = 6;
// Of the budget: what the reference is given for the streams that whole contexts share, and for the
// other streams. One that takes less than the last share counts as cheap.
constexpr double kSharedStreamsShare = 0.45;
constexpr double kOtherStreamsShare = 0.2;
constexpr double kCheapStreamShare = 0.01;
constexpr double kSideBySideShare = 0.6;  // Of the time that streams take one after the other.
constexpr int64_t kLongestPrefillBlock = 65536;
constexpr double kPrefillBlockSeconds = 30;
constexpr const char* kOverBudget =
    "the model is too large for all cases; a larger --budget adds them";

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
    Refuse("--suites: '{}' is not a suite; there are {}", Excerpt(name), fmt::join(known, ", "));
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

bool Runs(const Case& c) { return c.left_out.empty(); }

}  // namespace

CheckPlan::CheckPlan(const Model& model, const CheckOptions& options)
    : model_(model),
      options_(options),
      suites_(ChosenSuites(model.config(), options)),
      workload_(*model.checkpoint),
      budget_seconds_(60 * options.budget_minutes) {
  ChooseScopes();
  FitStreams(kSharedStreamsShare * budget_seconds_);
  for (const Scope& scope : scopes_) {
    for (const Suite& suite : kSuites) {
      if (std::ranges::count(suites_, suite.name) > 0)
        AddCases(scope, suite.cases(scope), suite.name);
    }
  }
  AddCasesForWhatWasNamed();
  FitBudget();
  AddLongPrefillCases();
  order_.resize(cases_.size());
  std::iota(order_.begin(), order_.end(), 0);
  // A deadline then leaves no suite without any result.
  if (options.minutes) order_ = FairOrder();
  FollowTheLongPrefill();
}

void CheckPlan::ChooseScopes() {
  const Config& config = model_.config();
  std::set<std::pair<int64_t, bool>> contexts;
  for (Context context : options_.contexts.empty() ? DefaultContexts(config) : options_.contexts) {
    if (context.long_fed()) {
      const double work = workload_.OfLongPrefill(0, context.tokens);
      const double seconds = work / kNominalSpeeds.engine;
      context.planted = context.may_be_planted && seconds > kLongPrefillBudgets * budget_seconds_;
      if (context.planted) {
        notes_.push_back(
            fmt::format("{0} is planted: feeding it would take {1} on two cores. {0}:fed insists.",
                        ShortCount(context.tokens), DurationText(seconds)));
        limits_.push_back(ShortCount(context.tokens) + " is planted, not fed");
      } else {
        long_prefill_work_ = std::max(long_prefill_work_, work);
      }
    }
    contexts.emplace(context.tokens, context.planted);
  }
  // The cases on the way through a long context grow with it.
  budget_seconds_ += 4 * long_prefill_work_ / kNominalSpeeds.engine;

  const std::set<int64_t> blocks(options_.blocks.begin(), options_.blocks.end());
  for (const auto& [tokens, planted] : contexts) {
    // Feeding a context covers the positions before it, whatever is planted there too.
    int64_t shorter = 0;
    for (const Scope& scope : scopes_) {
      if (planted || !scope.context.planted) shorter = scope.context.tokens;
    }
    Scope scope{model_,
                config,
                options_.knobs,
                {blocks.begin(), blocks.end()},
                options_.seed,
                {tokens, planted},
                shorter,
                scopes_.empty(),
                scopes_.size() + 1 == contexts.size()};
    scope.length = std::min(scope.FullLength(), config.max_context - (scope.midway() ? 1 : 0));
    scope.named = !options_.suites.empty();
    scopes_.push_back(scope);
  }
}

// Shortens the shared streams until the reference can compute them in `seconds`. What a cheap one
// leaves over goes to the costlier ones.
void CheckPlan::FitStreams(double seconds) {
  const auto cost = [&](const Scope* scope) {
    return workload_.OfReference(scope->Take(1).start, scope->length) / kNominalSpeeds.reference;
  };
  std::vector<Scope*> cheapest_first;
  cheapest_first.reserve(scopes_.size());
  for (Scope& scope : scopes_) cheapest_first.push_back(&scope);
  std::ranges::sort(cheapest_first, {}, cost);
  auto left = static_cast<double>(scopes_.size());
  for (Scope* scope : cheapest_first) {
    while (scope->length > kShortestStream && cost(scope) > seconds / left) {
      scope->length = std::max(scope->length * 7 / 8, kShortestStream);
    }
    seconds -= cost(scope);
    --left;
  }
}

void CheckPlan::AddCases(const Scope& scope, std::vector<Case> cases, std::string_view suite) {
  for (Case& c : cases) {
    c.label.suite = suite;
    if (c.shape.empty() && !c.IsValid(scope.config))
      c.left_out = fmt::format("the model's context of {} tokens is too short",
                               WithCommas(scope.config.max_context));
    // The reference computes a context's shared stream whatever else fits.
    if (Runs(c) && c.shape.empty() && c.stream.start == scope.Take(1).start &&
        c.Length() <= scope.length) {
      int64_t& length = reference_lengths_[c.stream];
      length = std::max(length, c.Length());
    }
    cases_.push_back(std::move(c));
  }
}

// The chosen suites may have no use for a block size or a context that the user named. Like the
// long prefill, the cases that then try it are listed under the first suite.
void CheckPlan::AddCasesForWhatWasNamed() {
  for (const int64_t block :
       options_.blocks_named ? scopes_.front().blocks : std::vector<int64_t>()) {
    if (std::ranges::any_of(cases_, [&](const Case& c) { return c.BlockSizes().contains(block); }))
      continue;
    std::vector<Case> cases = ReplayCases(scopes_.front());
    std::erase_if(cases, [&](const Case& c) { return c.label.block != std::to_string(block); });
    AddCases(scopes_.front(), cases, suites_.front());
  }
  for (const Scope& scope : scopes_) {
    const auto is_of_it = [&](const Case& c) {
      return c.label.context == scope.context.tokens && c.stream.planted() == scope.context.planted;
    };
    if (options_.contexts.empty() || scope.context.long_fed() ||
        std::ranges::any_of(cases_, is_of_it))
      continue;
    AddCases(scope, {ColdCases(scope).front()}, suites_.front());
  }
}

double CheckPlan::ReferenceWork(const TokenStream& stream, int64_t from, int64_t to) const {
  return to <= from ? 0 : workload_.OfReference(stream.start + from, to - from);
}

double CheckPlan::EngineWork(const Case& c) const {
  double work = c.long_prefill ? 0 : workload_.OfCase(c);
  for (const auto& [text, length] : c.cold_run ? c.Lengths() : std::map<int64_t, int64_t>())
    work += workload_.OfFeed(c.stream.OfText(text).start, length);
  return work;
}

std::vector<size_t> CheckPlan::FairOrder() const {
  std::vector<size_t> order(cases_.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<double> costs(cases_.size());
  std::ranges::transform(cases_, costs.begin(),
                         [&](const Case& c) { return Runs(c) ? workload_.OfCase(c) : 0; });
  std::ranges::stable_sort(order, {}, [&](size_t i) { return costs[i]; });
  std::map<std::pair<std::string, int64_t>, double> spent;
  for (const size_t i : order)
    costs[i] = spent[{cases_[i].label.suite, cases_[i].label.context}] += costs[i];
  std::ranges::stable_sort(order, {}, [&](size_t i) { return costs[i]; });
  return order;
}

// The first of each suite, and of each combination of what the user named.
std::set<size_t> CheckPlan::RequiredCases(const std::vector<size_t>& order) const {
  std::set<size_t> required;
  std::set<std::string> suites;
  std::set<std::tuple<std::string, int64_t, bool, int64_t>> combinations;
  for (const size_t i : order) {
    const Case& c = cases_[i];
    if (!Runs(c)) continue;
    if (suites.insert(c.label.suite).second) required.insert(i);
    const bool by_context = !options_.contexts.empty();
    const int64_t block = ReadCount(c.label.block).value_or(0);
    const bool by_block = options_.blocks_named && std::ranges::count(options_.blocks, block) > 0;
    if (combinations
            .emplace(options_.suites.empty() ? "" : c.label.suite, by_context ? c.label.context : 0,
                     by_context && c.stream.planted(), by_block ? block : 0)
            .second)
      required.insert(i);
  }
  return required;
}

// Chooses each case's comparison, and leaves out the costliest cases of a large model.
void CheckPlan::FitBudget() {
  double total = 0;
  for (const auto& [stream, length] : reference_lengths_)
    total += ReferenceWork(stream, 0, length) / kNominalSpeeds.reference;
  std::array<double, 2> on_other_streams{};  // On those that are not fed, and on those that are.
  const std::vector<size_t> order = FairOrder();
  const std::set<size_t> required = RequiredCases(order);
  for (const size_t i : order) {
    Case& c = cases_[i];
    if (!Runs(c)) continue;
    const int64_t known = reference_lengths_.contains(c.stream) ? reference_lengths_[c.stream] : 0;
    double computing = 0;
    const std::map<int64_t, int64_t> lengths =
        c.shape.empty() ? c.Lengths() : std::map<int64_t, int64_t>();
    for (const auto& [text, length] : lengths) {
      computing += ReferenceWork(c.stream.OfText(text),
                                 text == 0 ? known : other_lengths_[{c.stream, text}], length) /
                   kNominalSpeeds.reference;
    }
    double& spent = on_other_streams[c.stream.fed ? 1 : 0];
    const double share = c.stream.fed ? kSharedStreamsShare : kOtherStreamsShare;
    const bool affordable = computing == 0 || spent + computing < share * budget_seconds_;
    c.cold_run = !affordable && !c.needs_reference;
    const double seconds = EngineWork(c) / kNominalSpeeds.engine + (c.cold_run ? 0 : computing);
    // A case that brings its own small model costs the same beside any other.
    const bool fits =
        !c.shape.empty() || ((affordable || c.cold_run) && total + seconds <= budget_seconds_);
    if (!fits && !required.contains(i)) {
      c.left_out = kOverBudget;
      continue;
    }
    total += seconds;
    if (c.cold_run || !c.shape.empty()) continue;
    spent += computing;
    reference_lengths_[c.stream] = std::max(known, c.Length());
    for (const auto& [text, length] : lengths) {
      if (text > 0)
        other_lengths_[{c.stream, text}] = std::max(other_lengths_[{c.stream, text}], length);
    }
  }
}

void CheckPlan::AddLongPrefillCases() {
  std::map<TokenStream, Case> prefills;
  const auto add = [&](const TokenStream& stream, int64_t length, const std::string& suite,
                       int64_t context) -> Case& {
    Case& prefill = prefills[stream];
    if (prefill.long_prefill && prefill.Length() >= length) return prefill;
    const std::string name =
        fmt::format("one pass to {}, checked from {}", WithCommas(stream.start + length),
                    WithCommas(stream.start));
    prefill.label = {suites_.front() == "cold" ? "cold" : suite, name, "one pass", context};
    prefill.stream = stream;
    prefill.knobs = options_.knobs;
    prefill.steps = {{Step::Kind::kBegin}, {Step::Kind::kFeed, length, Logits::kLast}};
    prefill.long_prefill = true;
    prefill.cold_run = !reference_lengths_.contains(stream) || reference_lengths_[stream] < length;
    return prefill;
  };
  for (const Case& c : cases_) {
    if (c.stream.fed && Runs(c)) add(c.stream, c.Length(), c.label.suite, c.label.context);
  }
  // Whatever the suites and the budget, it goes to the end, and is compared with the reference
  // there.
  for (const Scope& scope : scopes_) {
    if (!scope.context.long_fed()) continue;
    const TokenRange end = scope.Around(scope.context.tokens, kShortestStream);
    add({end.start, options_.seed, true}, end.length, suites_.front(), scope.context.tokens)
        .cold_run = false;
  }
  for (const auto& [stream, prefill] : prefills) cases_.push_back(prefill);
}

void CheckPlan::OrderForSearch() {
  std::ranges::stable_sort(order_, {}, [&](size_t i) {
    const Case& c = cases_[i];
    // Of two failures, the one at the lower position is the easier to follow.
    const double distance = 1 + static_cast<double>(c.stream.start) / 4096;
    return std::pair(c.label.suite == "random", Runs(c) ? workload_.OfCase(c) * distance : 0);
  });
  FollowTheLongPrefill();
}

void CheckPlan::FollowTheLongPrefill() {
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

bool CheckPlan::IsEndless() const {
  return options_.minutes && std::ranges::count(options_.suites, "random") > 0;
}

Case CheckPlan::CaseAt(size_t n) const {
  if (n < order_.size()) return cases_[order_[n]];
  return RandomCase(options_.knobs, options_.seed,
                    kRandomCases + static_cast<int64_t>(n - order_.size()));
}

std::map<TokenStream, int64_t> CheckPlan::LengthsToComputeAhead() const {
  std::map<TokenStream, int64_t> lengths = reference_lengths_;
  std::erase_if(lengths, [&](const auto& entry) {
    const TokenStream& stream = entry.first;
    const auto starts_there = [&](const Scope& scope) {
      return scope.Take(1).start == stream.start;
    };
    const double seconds = ReferenceWork(stream, 0, entry.second) / kNominalSpeeds.reference;
    return stream.fed || (seconds > kCheapStreamShare * budget_seconds_ &&
                          std::ranges::none_of(scopes_, starts_there));
  });
  return lengths;
}

int64_t CheckPlan::LongPrefillBlock() const {
  int64_t block = kLongestPrefillBlock;
  const int64_t end = scopes_.back().context.tokens;
  while (block > 512 &&
         workload_.OfLongPrefill(end, block) / kNominalSpeeds.engine > kPrefillBlockSeconds)
    block /= 2;
  return block;
}

double CheckPlan::Seconds(const Speeds& speeds) const {
  const std::map<TokenStream, int64_t> ahead = LengthsToComputeAhead();
  double reference = 0;
  for (const auto& [stream, length] : reference_lengths_)
    reference += ReferenceWork(stream, 0, length) * (ahead.contains(stream) ? kSideBySideShare : 1);
  for (const auto& [text, length] : other_lengths_) reference += ReferenceWork({}, 0, length);
  double engine = long_prefill_work_;
  for (const Case& c : cases_) engine += Runs(c) ? EngineWork(c) : 0;
  return reference / speeds.reference + engine / speeds.engine;
}

std::string CheckPlan::Text() const {
  std::vector<std::string> contexts;
  for (const Scope& scope : scopes_) {
    const auto is_of_it = [&](const Case& c) {
      return Runs(c) && c.label.context == scope.context.tokens;
    };
    if (std::ranges::any_of(cases_, is_of_it))
      contexts.push_back(ShortCount(scope.context.tokens) +
                         (scope.context.planted ? " planted" : " fed"));
  }
  std::set<int64_t> blocks;
  for (const Case& c : cases_) {
    for (const int64_t block : Runs(c) ? c.BlockSizes() : std::set<int64_t>()) {
      if (std::ranges::count(options_.blocks, block) > 0) blocks.insert(block);
    }
  }
  const auto count = std::ranges::count_if(cases_, Runs);
  std::string text = fmt::format("{} cases of {}", count, fmt::join(suites_, ", "));
  if (!blocks.empty()) text += fmt::format("; blocks of {}", fmt::join(blocks, ", "));
  if (!contexts.empty()) text += fmt::format("; at {}", fmt::join(contexts, ", "));
  if (count < std::ssize(cases_))
    text += fmt::format("; {} more are left out", std::ssize(cases_) - count);
  return text;
}

}  // namespace lockstep
