// --out and --formats.
#ifndef LOCKSTEP_CLI_REPORT_FLAGS_H_
#define LOCKSTEP_CLI_REPORT_FLAGS_H_

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/progress.h"

namespace lockstep::cli {

struct ReportFlags {
  std::string folder;  // If it is empty, nothing is written.
  std::vector<std::string> formats{};
  const CLI::Option* named = nullptr;

  void Add(CLI::App& app, const std::string& help);
  // Makes the folder. An earlier run's reports, log and repro files are removed now, so that a run
  // that is refused or killed never leaves an old verdict behind. Throws an InputError if a
  // report.json is there that lockstep did not write.
  void Prepare() const;
  // engine.log or, if the user has a file of that name, engine-2.log and so on.
  Path EngineLogFile() const;
  // Writes the reports, and prints `text` even if that fails.
  void Write(const Json& json, const Document& document, const std::string& text) const;

  // Prints it too.
  template <typename Report>
  Verdict Publish(Report& report, const ProgressLine& line) const {
    line.Erase();
    report.command = CommandLine();
    const Document document = DocumentOf(report);
    Write(JsonOf(report), document, RenderText(document));
    return document.verdict;
  }

  // Those that Write() will write.
  std::vector<Path> Files() const;
};

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_REPORT_FLAGS_H_
