#include "bench/sweep.h"

#include <set>

#include "base/units.h"
#include "bench/axes.h"
#include "cli/bench_flags.h"
#include "engine/shards/experts.h"

namespace lockstep::cli {
namespace {

// A value that lockstep's engine would refuse is bad usage, and not worth a row.
void CheckKnobs(const std::vector<Assignments>& settings, int64_t ranks) {
  std::set<std::string> warnings;
  for (const Assignments& setting : settings) {
    std::vector<std::string> found;
    const std::string layout = ReadKnobs({setting.begin(), setting.end()}, found).shards;
    const int64_t shards = std::ssize(ShardStarts(layout, 1, ranks)) - 1;
    if (layout != Knobs().shards && (ranks > 1 ? shards != ranks : shards == 1))
      Refuse(R"(DSV41_EP_SHARDS: '{}' is not a count for each rank; write layouts as '5\,7,6\,6')",
             layout);
    warnings.insert(found.begin(), found.end());
  }
  if (!warnings.empty()) Refuse("{}; with --engine, any variable can be swept", *warnings.begin());
}

}  // namespace

Action SweepCommand(CLI::App& app) {
  using enum RowKind;
  BenchOptions usual{{kPrefill, kReplay, kDecode}, {0}, {{4096}}, {}, 9};

  const auto flags = std::make_shared<BenchFlags>(usual);
  const auto axes = std::make_shared<std::vector<std::string>>();
  const auto max_memory = std::make_shared<std::string>();
  app.add_option("VARIABLE", *axes,
                 "NAME=VALUES: a list such as 1,128,256, of values or of ranges such as 1..4, "
                 "0..64+16 and 512..4k*2. \\, is a comma within a value")
      ->required();
  app.add_option("--max-memory", *max_memory,
                 "Recommend only a setting whose peak is within this, such as 512M");
  flags->Add(app, "Runs of each setting");
  // Otherwise the variables after one of these would be taken for more of its values.
  for (const char* list : {"--rows", "--contexts", "--formats"})
    app.get_option(list)->allow_extra_args(false);
  return [=](const Knobs& knobs) {
    const std::vector<Assignments> settings = ParseAxes(*axes);
    const int64_t max_memory_bytes =
        max_memory->empty() ? 0 : ParseBytes(*max_memory, "--max-memory");
    const bool outside = !flags->engine.command.empty();
    if (!outside) CheckKnobs(settings, RanksOf(knobs));
    const auto feeds = [](const std::string& row) { return row != "save" && row != "restore"; };
    if (!flags->rows.empty() && std::ranges::none_of(flags->rows, feeds))
      Refuse("--rows: a sweep needs prefill, replay, decode or agent among them");
    int64_t longest = 0;
    for (const Assignments& setting : settings) {
      for (const auto& [name, value] : setting)
        longest =
            std::max(longest, name == "DSV41_PREFIX_BLOCK_SIZE" ? ReadCount(value).value_or(0) : 0);
    }
    flags->options.sizes.tokens = std::clamp(longest, flags->options.sizes.tokens, kMaxContext);
    const Model model = flags->model.Open(knobs);
    ProgressLine line;
    const BenchOptions options = flags->Options(model.config(), knobs, line);
    Verdict verdict = Verdict::kUndecided;
    RunSweep(model, *flags->MakeLauncher(outside), flags->Candidate(), settings, options,
             [&](SweepReport& report) {
               report.max_memory_bytes = max_memory_bytes;
               if (longest >
                   std::min(options.sizes.tokens,
                            std::ranges::min(options.contexts, {}, &Context::tokens).tokens / 2))
                 report.missing.emplace_back(
                     fmt::format("a block of {} is more than a replay's new tokens, so it was not "
                                 "tried; give more --tokens and a longer context",
                                 WithCommas(longest)));
               verdict = flags->reports.Publish(report, line);
             });
    return verdict;
  };
}

}  // namespace lockstep::cli
