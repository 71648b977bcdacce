#include "suites/outside/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"

namespace lockstep {
namespace {

constexpr double kSecondsPerStart = 0.6;
constexpr double kSecondsPerRequestAndLayer = 1.2e-3;
constexpr double kSecondsPerTokenAndLayer = 1.2e-4;

// The suites of lockstep's own check stand for schedules here, on every probe.
bool IsOfSuite(const CaseLabel& label, const std::string& suite) {
  const std::string& schedule = label.block;
  if (suite == "cold") return schedule == "whole" || schedule == "last" || schedule == "odd length";
  if (suite == "replay")
    return schedule == "steps" || schedule == "growing" || schedule == "generate" ||
           std::isdigit(schedule[0]) != 0;
  if (suite == "boundary") return schedule == "odd cuts";
  if (suite == "snapshot" && (schedule == "restore" || schedule == "restart")) return true;
  return suite == label.suite || suite == schedule || (suite == "prefix" && schedule == "prompt");
}

}  // namespace

OutsideSettings SettingsFor(const ProbeModel& model, const CheckOptions& options) {
  OutsideSettings settings{.model = model,
                           .knobs = options.knobs,
                           .blocks = options.blocks,
                           .seed = options.seed,
                           .blocks_named = options.blocks_named,
                           .engram = !options.without_engram,
                           .bfloat16 = options.bfloat16};
  if (options.blocks.empty() || std::ranges::max(options.blocks) > 1 << 16)
    Refuse("--blocks: with --engine, sizes go up to 64k");
  if (!options.contexts.empty()) settings.context = 1024;
  for (const Context& context : options.contexts) {
    if (context.planted)
      Refuse(
          "--contexts: the protocol cannot plant a state, so with --engine every context is fed");
    if (context.tokens > 1 << 20) Refuse("--contexts: the probes go up to 1m");
    settings.context = std::max(settings.context, context.tokens);
  }
  return settings;
}

OutsidePlan::OutsidePlan(const ProbeModel& model, const CheckOptions& options)
    : options_(options), settings_(SettingsFor(model, options)), groups_(OutsideGroups(settings_)) {
  std::set<std::string> known = {"cold", "replay", "causal", "boundary", "engram"};
  for (const CaseGroup& group : groups_) known.insert(group.suite);
  for (const std::string& name : options.suites) {
    if (!known.contains(name))
      Refuse("--suites: '{}' is not a suite for --engine; there are {}", Excerpt(name),
             fmt::join(known, ", "));
  }
  ChooseCases();
  // Only a server has cases for these, so the check starts as if the engine were one.
  if (std::ranges::any_of(options.suites, [](const std::string& name) {
        return name == "chunked" || name == "generate";
      }))
    Adapt({"blocks", "prompt", "generate", "stateless"}, kMaxContext);
}

bool OutsidePlan::Adapt(const std::set<std::string>& can, int64_t max_context) {
  const int64_t most = (max_context - kFarOverrun) / 2 * 2;
  const bool shorten = max_context < 1 << 20 && settings_.context > most && most >= 1024;
  if (shorten) {
    settings_.context = most;
    groups_ = OutsideGroups(settings_);
  }
  if (std::exchange(can_, can) != can || shorten) ChooseCases();
  return shorten;
}

void OutsidePlan::Limit(const SlotLimits& limits) {
  if (std::exchange(limits_, limits) != limits) ChooseCases();
}

SlotLimits OutsidePlan::LimitsFor(size_t group) const {
  SlotLimits limits;
  for (size_t i = 0; i < groups_.size(); ++i) {
    if (groups_[i].checkpoint != groups_[group].checkpoint) continue;
    for (const Case& c : cases_[i]) {
      if (c.left_out.empty()) limits = limits.Max(c.Limits());
    }
  }
  return limits;
}

void OutsidePlan::UseFullFarCheckpoint() {
  settings_.full_far = true;
  groups_ = OutsideGroups(settings_);
  ChooseCases();
}

void OutsidePlan::ChooseCases() {
  std::vector<Case> all;
  for (const CaseGroup& group : groups_) {
    for (Case& c : group.cases(can_, limits_)) {
      c.label.suite = group.suite;
      c.label.name = group.name + ": " + c.label.name;
      c.probe = group.name;
      all.push_back(std::move(c));
    }
  }
  std::set<const Case*> chosen;
  const auto any_chosen = [&](const auto& holds) {
    return std::ranges::any_of(chosen, [&](const Case* c) { return holds(*c); });
  };
  for (const Case& c : all) {
    const auto asks_for = [&](const std::string& suite) { return IsOfSuite(c.label, suite); };
    if (options_.suites.empty() || std::ranges::any_of(options_.suites, asks_for))
      chosen.insert(&c);
  }
  // If the chosen suites have no case for something, the first case that has comes in.
  const auto need = [&](const auto& holds) {
    const auto first = std::ranges::find_if(all, holds);
    if (first != all.end() && !any_chosen(holds)) chosen.insert(&*first);
  };
  for (const int64_t block : options_.blocks_named ? options_.blocks : std::vector<int64_t>())
    need([&](const Case& c) { return c.BlockSizes().contains(block); });
  for (const Context& context : options_.contexts)
    need([&](const Case& c) { return c.End() >= context.tokens; });
  if (any_chosen([](const Case& c) { return c.label.suite == "exact" && c.left_out.empty(); }))
    need([](const Case& c) { return c.label.block == "repeat"; });

  cases_.assign(groups_.size(), {});
  for (const Case* const c : chosen)
    cases_[std::ranges::find(groups_, c->probe, &CaseGroup::name) - groups_.begin()].push_back(*c);
}

Coverage OutsidePlan::HowToTellCoverage() {
  return {[](const CaseResult& c, const std::string& suite) { return IsOfSuite(c.label, suite); },
          [](const CaseResult& c, const Context& context) { return c.end >= context.tokens; }};
}

double OutsidePlan::NominalSeconds(size_t first) const {
  double seconds = 0;
  for (size_t i = first; i < groups_.size(); ++i) {
    const TestCheckpoint& checkpoint = *groups_[i].checkpoint;
    const double layers = checkpoint.given
                              ? static_cast<double>(checkpoint.given->config().layer_count())
                              : checkpoint.shape["num_hidden_layers"].get<double>();
    if (!cases_[i].empty() && (i == first || groups_[i - 1].checkpoint != groups_[i].checkpoint))
      seconds += kSecondsPerStart;
    for (const Case& c : cases_[i]) {
      if (!c.left_out.empty()) continue;
      const auto restarts = std::ranges::count(c.steps, Step::Kind::kReopen, &Step::kind);
      seconds += kSecondsPerStart * static_cast<double>(restarts) +
                 layers * (kSecondsPerRequestAndLayer * static_cast<double>(c.Feeds()) +
                           kSecondsPerTokenAndLayer * static_cast<double>(c.TokensFed()));
    }
  }
  return seconds;
}

std::string OutsidePlan::Text() const {
  std::vector<std::string> suites;
  std::set<int64_t> blocks;
  int64_t count = 0;
  int64_t end = 0;
  for (const std::vector<Case>& cases : cases_) {
    for (const Case& c : cases) {
      if (!c.left_out.empty()) continue;
      ++count;
      end = std::max(end, c.End());
      if (std::ranges::count(suites, c.label.suite) == 0) suites.push_back(c.label.suite);
      std::ranges::copy_if(c.BlockSizes(), std::inserter(blocks, blocks.end()), [&](int64_t block) {
        return std::ranges::count(options_.blocks, block) > 0;
      });
    }
  }
  std::set<std::string> checkpoints;
  for (size_t i = 0; i < groups_.size(); ++i) {
    if (!cases_[i].empty()) checkpoints.insert(groups_[i].checkpoint->name);
  }
  return fmt::format("up to {} case{} of the probes for {}, on {} checkpoint{}{}; up to {} tokens",
                     count, count == 1 ? "" : "s", fmt::join(suites, ", "), checkpoints.size(),
                     checkpoints.size() == 1 ? "" : "s",
                     blocks.empty() ? "" : fmt::format("; blocks of {}", fmt::join(blocks, ", ")),
                     WithCommas(end));
}

}  // namespace lockstep
