
#include "faults/faults.h"

#include "base/units.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/report_flags.h"
#include "faults/search.h"

namespace lockstep::cli {
namespace {

struct FaultsFlags {
  FaultSearchOptions options;
  std::string seed = "0";
  ReportFlags reports{""};
  bool list = false;
};

Verdict ListFaults() {
  std::vector<std::vector<std::string>> rows;
  for (const Fault& fault : AllFaults())
    rows.push_back({std::string(fault.name), std::string(fault.what)});
  fmt::print("{}", Columns(rows));
  return Verdict::kPass;
}

}  // namespace

Action FaultsCommand(CLI::App& app) {
  const auto flags = std::make_shared<FaultsFlags>();
  app.add_option("FAULT", flags->options.faults, "Only these; all by default")->delimiter(',');
  app.add_flag("--all", flags->options.all,
               "Try every suite on every fault, which takes much longer");
  app.add_flag("--list", flags->list, "Only name and describe the faults");
  app.add_option("--suites", flags->options.check.suites, "Only these: any of check's, and bench")
      ->delimiter(',');
  app.add_option("--seed", flags->seed, "As for check")->capture_default_str();
  flags->reports.Add(app, "A folder for reports and a repro file for each fault");
  return [flags](const Knobs& knobs) {
    if (flags->list) return ListFaults();
    if (!knobs.exact())
      Refuse("DSV41_GEMM is cublas, which is not exact, so it would hide the faults");
    FaultSearchOptions options = flags->options;
    flags->reports.Prepare();
    options.out = flags->reports.folder;
    options.check.seed = ParseSeed(flags->seed);
    options.check.knobs = knobs;
    for (const Fault& fault : AllFaults()) {
      if (flags->options.faults.empty()) options.faults.emplace_back(fault.name);
    }
    ProgressLine line;
    options.check.progress = line.Callback();
    FaultsReport report = SearchForFaults(ModelFlags().Open(knobs), options);
    line.Erase();
    report.command = CommandLine();
    flags->reports.Write(JsonOf(report), DocumentOf(report), RenderText(report));
    return report.verdict();
  };
}

}  // namespace lockstep::cli
