// Which files in --out are lockstep's, and when they are removed. The user's files never are.
#ifndef LOCKSTEP_CLI_OUT_FOLDER_H_
#define LOCKSTEP_CLI_OUT_FOLDER_H_

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace lockstep::cli {

struct Rendering {
  std::string_view format;
  std::string_view file;
  std::string_view mark;  // Near the start of every such file that lockstep writes.
};

inline constexpr std::array<Rendering, 4> kRenderings = {
    {{"csv", "report.csv", "suite,name,status,"},
     {"junit", "report.xml", R"(<testsuite name="lockstep )"},
     {"md", "report.md", "<!-- lockstep report -->"},
     {"html", "report.html", R"(<meta name="generator" content="lockstep">)"}}};

// Throws an InputError if `path` is there, and is not a report.json that lockstep wrote.
void DemandReplaceableReport(const Path& path);

// Removes an earlier run's reports, log and repro files, and returns the names of the repro files
// that stay. If report.json is the user's, it removes nothing and throws an InputError.
std::vector<std::string> RemoveEarlierRun(const Path& folder);

// engine.log or, if the user has a file of that name, engine-2.log and so on.
Path EngineLogIn(const Path& folder);

// A command can be refused before it has cleared its folder, even while its flags are parsed. At
// the end of its life, this removes the earlier run from the folder that --out names, if that run's
// report.json is still there. It spares a report that another argument names, as --stored does.
class StaleReportGuard {
 public:
  explicit StaleReportGuard(std::span<char*> arguments);
  StaleReportGuard(const StaleReportGuard&) = delete;
  StaleReportGuard& operator=(const StaleReportGuard&) = delete;
  ~StaleReportGuard();

  void Dismiss() { folder_.clear(); }

 private:
  Path folder_;  // Empty if there is nothing to remove.
  std::filesystem::file_time_type written_;
};

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_OUT_FOLDER_H_
