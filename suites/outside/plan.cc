#include "suites/outside/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"
#include "suites/outside/open_group.h"
#include "suites/probes/probe.h"

namespace lockstep {
namespace {

constexpr double kSecondsPerStart = 0.4;
constexpr double kSecondsPerRequest = 4e-3;
constexpr double kSecondsPerToken = 2.5e-4;

// The suites of lockstep's own check stand for schedules here, on every probe.
bool IsOfSuite(const CaseLabel& label, const std::string& suite) {
  const std::string& schedule = label.block;
  if (suite == "cold") return schedule == "whole" || schedule == "last";
  if (suite == "replay") return schedule == "steps" || std::isdigit(schedule[0]) != 0;
  if (suite == "boundary") return schedule == "odd cuts";
  if (suite == "snapshot") return schedule == "restore" || schedule == "restart";
  return suite == label.suite || suite == schedule || (suite == "prefix" && schedule == "prompt");
}

OutsideSettings SettingsFor(const Model& model, const CheckOptions& options) {
  OutsideSettings settings{model,         options.knobs, options.blocks,
                           kPortCapacity, options.seed,  options.blocks_named};
  if (options.blocks.empty() || std::ranges::max(options.blocks) > 1 << 16)
    Refuse("--blocks: with --engine, sizes go up to 64k");
  if (!options.contexts.empty()) settings.context = 1024;
  for (const Context& context : options.contexts) {
    if (context.planted)
      Refuse(
          "--contexts: the protocol cannot plant a state, so with --engine every context is fed");
    if (context.tokens > 1 << 20) Refuse("--contexts: with --engine, contexts go up to 1m");
    settings.context = std::max(settings.context, context.tokens);
  }
  return settings;
}

}  // namespace

OutsidePlan::OutsidePlan(const Model& model, const CheckOptions& options)
    : options_(options), settings_(SettingsFor(model, options)), groups_(OutsideGroups(settings_)) {
  std::set<std::string> known = {"cold", "replay", "causal", "boundary", "snapshot"};
  for (const CaseGroup& group : groups_) known.insert(group.suite);
  for (const std::string& name : options.suites) {
    if (!known.contains(name))
      Refuse("--suites: '{}' is no suite for --engine; there are {}", Excerpt(name),
             fmt::join(known, ", "));
  }
  ChooseCases({"blocks", "all_logits", "snapshots", "prompt", "invariant"});
}

bool OutsidePlan::Adapt(const std::set<std::string>& can, int64_t max_context) {
  const int64_t most = (max_context - kFarOverrun) / 2 * 2;
  const bool shorten = max_context < 1 << 20 && settings_.context > most && most >= 1024;
  if (shorten) {
    settings_.context = most;
    groups_ = OutsideGroups(settings_);
  }
  ChooseCases(can);
  return shorten;
}

void OutsidePlan::ChooseCases(const std::set<std::string>& can) {
  std::vector<Case> all;
  for (const CaseGroup& group : groups_) {
    for (Case& c : group.cases(can)) {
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
  for (const std::vector<Case>& cases : std::span(cases_).subspan(first)) {
    if (!cases.empty()) seconds += kSecondsPerStart;
    for (const Case& c : cases) {
      if (!c.left_out.empty()) continue;
      seconds += kSecondsPerStart * static_cast<double>(std::ranges::count(
                                        c.steps, Step::Kind::kReopen, &Step::kind)) +
                 kSecondsPerRequest * static_cast<double>(c.Feeds()) +
                 kSecondsPerToken * static_cast<double>(c.TokensFed());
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
  return fmt::format(
      "up to {} cases of {} on {} checkpoints{}; up to {} tokens", count, fmt::join(suites, ", "),
      std::ranges::count_if(cases_, [](const auto& cases) { return !cases.empty(); }),
      blocks.empty() ? "" : fmt::format("; blocks of {}", fmt::join(blocks, ", ")),
      WithCommas(end));
}

}  // namespace lockstep
