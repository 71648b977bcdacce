
#include "base/json.h"
#include "base/units.h"
#include "cli/progress.h"
#include "cli/report_flags.h"
#include "harness/kernels/kernel_check.h"
#include "harness/subject/provenance.h"
#include "model/presets.h"
#include "model/synth.h"

namespace lockstep::cli {
namespace {

struct KernelsFlags {
  ModelFlags model{""};
  std::vector<std::string> tokens = {"1", "64"};
  std::string context = "32k";
  int64_t repeats = 5;
  ReportFlags reports{""};
};

constexpr int64_t kMostCheckedExperts = 12;
constexpr int64_t kMostCheckedTokens = 4096;

}  // namespace

Action KernelsCommand(CLI::App& app) {
  const auto flags = std::make_shared<KernelsFlags>();
  app.add_option("--model", flags->model.model,
                 "Take the shape of this checkpoint or preset in place of the released one");
  app.add_option("--tokens", flags->tokens, "Lengths of the block")
      ->delimiter(',')
      ->capture_default_str();
  app.add_option("--context", flags->context, "The compressed rows that it sees")
      ->capture_default_str();
  app.add_option("--repeats", flags->repeats, "Runs of each, of which the best counts")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  flags->reports.Add(app, "A folder for reports");
  return [flags](const Knobs& knobs) {
    if (!knobs.exact())
      Refuse("DSV41_GEMM is cublas, which is not exact, so it cannot give the CPU's bits");
    const Model model = flags->model.model.empty() ? Model{"the released model", nullptr}
                                                   : flags->model.Open(knobs);
    const Config config = model.checkpoint ? model.config() : ConfigOfShape(ReleasedShape());
    if (config.kv_sources.empty() || config.candidate_blocks == 0)
      Refuse("{}: it lacks an indexer or candidates, so not every kernel has a shape", model.name);
    const int64_t context = ParseCount(flags->context, "--context");
    if (context > config.max_context)
      Refuse("--context: at most {}", WithCommas(config.max_context));
    std::vector<std::pair<int64_t, KernelCase>> cases;
    for (const std::string& text : flags->tokens) {
      const int64_t tokens = ParseCount(text, "--tokens");
      if (tokens > kMostCheckedTokens)
        Refuse("--tokens: at most {}", WithCommas(kMostCheckedTokens));
      for (const KernelCase& c : KernelCases(config, tokens, context, kMostCheckedExperts))
        cases.emplace_back(tokens, c);
    }
    flags->reports.Prepare();
    const Stopwatch stopwatch;
    KernelsReport report;
    AddDevices(knobs, report);
    ProgressLine line;
    for (const auto& [tokens, c] : cases) {
      line.Callback()(report.rows.size(), cases.size(), c.name);
      report.rows.emplace_back(CheckKernel(c, knobs, flags->repeats)).tokens = tokens;
    }
    Stamp(report, model, knobs);
    report.seconds = stopwatch.seconds();
    return flags->reports.Publish(report, line);
  };
}

}  // namespace lockstep::cli
