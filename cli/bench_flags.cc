#include "cli/bench_flags.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/units.h"
#include "faults/faults.h"

namespace lockstep::cli {

void BenchFlags::Add(CLI::App& app, const std::string& repeats_help) {
  model.AddModel(app);
  model.AddRevision(app);
  app.add_option("--fault", fault, "Plant this fault in the engine; see 'faults --list'")
      ->excludes(engine.Add(app));
  std::vector<std::string> usual;
  usual.reserve(options.kinds.size());
  for (const RowKind kind : options.kinds) usual.emplace_back(Name(kind));
  app.add_option("--rows", rows, fmt::format("What to time; {} by default", fmt::join(usual, ",")))
      ->delimiter(',')
      ->check(CLI::IsMember(std::vector<std::string>(kRowWords.begin(), kRowWords.end())));
  if (options.blocks.front() > 0)
    app.add_option(
           "--blocks", blocks,
           fmt::format("Block sizes of replay; {} by default", fmt::join(options.blocks, ",")))
        ->delimiter(',');
  usual.clear();
  for (const Context& context : options.contexts)
    usual.push_back(ShortCount(context.tokens) + (context.planted ? ":planted" : ""));
  app.add_option("--contexts", contexts,
                 fmt::format("Where the rows end: fed, unless they end in :planted; {} by default",
                             fmt::join(usual, ",")))
      ->delimiter(',');
  app.add_option("--sequences", sequences,
                 fmt::format("Sequences in the row batch; {} by default",
                             fmt::join(options.sequences, ",")))
      ->delimiter(',');
  app.add_option("--acceptance", acceptances,
                 "The share of guesses that stay in the row speculative; 0.6 by default")
      ->delimiter(',');
  app.add_option("--tokens", tokens,
                 fmt::format("New tokens in a replay; by default {}, or the longest block",
                             options.sizes.tokens));
  app.add_option("--steps", steps,
                 fmt::format("Steps in a decode; {} by default", options.sizes.steps));
  app.add_option("--repeats", repeats,
                 fmt::format("{}; {} by default", repeats_help, options.repeats));
  AddMinutes(app, options.minutes, "A deadline, after which no run starts; none by default");
  app.add_option(
         "--variant", options.first_variant,
         "Numbers the texts of the timed runs from here; by default they are new in each command")
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 62));
  app.add_option("--seed", seed, "Of the tokens and the planted states; 0 by default");
  app.add_flag("!--no-probes", options.probes,
               "Time an engine with its own rounding without running the probes first");
  reports.Add(app, "The folder for reports");
}

BenchOptions BenchFlags::Options(const Config& config, const Knobs& knobs,
                                 ProgressLine& line) const {
  BenchOptions chosen = options;
  chosen.kinds_named = !rows.empty();
  chosen.blocks_named = !blocks.empty();
  chosen.contexts_named = !contexts.empty();
  chosen.knobs = knobs;
  chosen.out = reports.folder;
  chosen.progress = line.Callback();

  if (!rows.empty()) chosen.kinds.clear();
  for (const std::string& row : rows)
    chosen.kinds.push_back(
        static_cast<RowKind>(std::ranges::find(kRowWords, row) - kRowWords.begin()));
  const auto count = [](const std::string& text, const char* flag, int64_t most) {
    const int64_t value = ParseCount(text, flag);
    if (value > most)
      Refuse("{}: {} is more than the limit of {}", flag, WithCommas(value), WithCommas(most));
    return value;
  };
  if (!blocks.empty()) chosen.blocks.clear();
  for (const std::string& block : blocks)
    chosen.blocks.push_back(count(block, "--blocks", kMaxContext));
  if (!blocks.empty())
    chosen.sizes.tokens = std::max(chosen.sizes.tokens, std::ranges::max(chosen.blocks));
  const auto demand_row = [&](RowKind kind, const char* flag) {
    if (std::ranges::count(chosen.kinds, kind) == 0)
      Refuse("{}: it is for the row {}, which --rows does not name", flag, Name(kind));
  };
  if (!sequences.empty()) {
    demand_row(RowKind::kBatch, "--sequences");
    chosen.sequences.clear();
  }
  for (const std::string& size : sequences)
    chosen.sequences.push_back(count(size, "--sequences", kMostSlotLimits.slots));
  if (!acceptances.empty()) {
    demand_row(RowKind::kSpeculative, "--acceptance");
    chosen.acceptance_percents.clear();
  }
  for (const double share : acceptances) {
    if (!(share >= 0 && share <= 1)) Refuse("--acceptance: {} is not between 0 and 1", share);
    chosen.acceptance_percents.push_back(std::llround(100 * share));
  }
  if (!tokens.empty()) chosen.sizes.tokens = count(tokens, "--tokens", kMaxContext);
  if (!steps.empty()) chosen.sizes.steps = count(steps, "--steps", 4096);
  if (!repeats.empty()) chosen.repeats = count(repeats, "--repeats", 10000);
  if (!seed.empty()) chosen.seed = ParseSeed(seed);

  // Of the usual contexts, those that are planted are for lockstep's own engine, and a long model.
  std::erase_if(chosen.contexts, [&](const Context& c) {
    return c.may_be_planted && (!engine.command.empty() || c.tokens > config.max_context);
  });
  for (Context& context : chosen.contexts)
    context.tokens = std::min(context.tokens, config.max_context);
  if (!contexts.empty()) chosen.contexts.clear();
  for (const std::string& context : contexts) chosen.contexts.push_back(ParseContext(context));
  chosen.Rows(config);
  EngineWithFault(fault);
  if (engine.command.empty()) DemandBackend(knobs);
  reports.Prepare();
  return chosen;
}

std::unique_ptr<Launcher> BenchFlags::MakeLauncher(bool outside) const {
  return std::make_unique<Launcher>(
      "", engine.timeout > 0 ? std::optional(engine.timeout) : std::nullopt,
      outside ? reports.EngineLogFile() : Path());
}

EngineCommand BenchFlags::Candidate() const {
  if (!engine.command.empty()) return {engine.command};
  return OwnWorker(ParseRevision(model.revision), fault);
}

}  // namespace lockstep::cli
