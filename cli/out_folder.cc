#include "cli/out_folder.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "harness/diagnosis/repro_file.h"
#include "harness/protocol/engine_log.h"

namespace lockstep::cli {
namespace {

bool IsOurs(const Path& path, const Rendering& rendering) {
  if (!is_regular_file(path)) return false;
  std::string start(256, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start.find(rendering.mark) != std::string::npos;
}

// The text of an earlier report.json. Empty if there is none.
std::string EarlierReport(const Path& path) {
  constexpr int64_t kMaxReportBytes = int64_t{256} << 20;
  if (!exists(path) || is_empty(path)) return "";
  try {
    std::string text = DecodeText(ReadFile(path, kMaxReportBytes));
    const Json json = ParseJson(text, path);
    const auto has = [&](const char* key) { return json.contains(key); };
    if (std::ranges::all_of(std::array{"arithmetic", "cases", "kind", "verdict", "version"}, has))
      return text;
  } catch (const InputError&) {
    // Then it is not ours either.
  }
  Refuse(
      "{}: lockstep did not write this file, and will not replace it; move it, or give another "
      "--out",
      path.string());
}

// Removes those that the earlier report names, unless they were edited after it. Returns the rest.
std::vector<std::string> RemoveEarlierRepros(const Path& folder, const Path& report,
                                             const std::string& report_text) {
  std::vector<std::string> kept;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("repro-") || !name.ends_with(".json")) continue;
    const bool named = report_text.find(name + '"') != std::string::npos;
    if (named && LooksGenerated(entry.path()) &&
        entry.last_write_time() <= last_write_time(report)) {
      remove(entry.path());
    } else {
      kept.push_back(name);
    }
  }
  return kept;
}

}  // namespace

void DemandReplaceableReport(const Path& path) { EarlierReport(path); }

std::vector<std::string> RemoveEarlierRun(const Path& folder) {
  const Path report = folder / "report.json";
  std::vector<std::string> kept = RemoveEarlierRepros(folder, report, EarlierReport(report));
  remove(weakly_canonical(report));
  if (const Path log = EngineLogIn(folder); FileStartsWith(log, "#")) remove(weakly_canonical(log));
  for (const Rendering& rendering : kRenderings) {
    const Path path = folder / rendering.file;
    if (IsOurs(path, rendering)) remove(weakly_canonical(path));
  }
  return kept;
}

Path EngineLogIn(const Path& folder) {
  Path path = folder / "engine.log";
  // A link to a device or a pipe is there to be written to.
  const auto is_users = [&] {
    return is_directory(path) || (is_regular_file(path) && !EngineLog::IsOurs(path));
  };
  for (int number = 2; is_users(); ++number) path = folder / fmt::format("engine-{}.log", number);
  return path;
}

StaleReportGuard::StaleReportGuard(std::span<char*> arguments) {
  constexpr std::string_view kJoined = "--out=";
  std::string_view before;
  for (const std::string_view argument : arguments) {
    if (before == "--out") folder_ = argument;
    if (argument.starts_with(kJoined)) folder_ = argument.substr(kJoined.size());
    before = argument;
  }
  const Path report = folder_ / "report.json";
  std::error_code error;
  const auto names_report = [&](std::string_view argument) {
    if (argument.starts_with("--")) argument.remove_prefix(argument.find('=') + 1);
    return equivalent(report, Path(argument), error);
  };
  if (!is_regular_file(report, error) || std::ranges::any_of(arguments, names_report)) Dismiss();
  written_ = last_write_time(report, error);
}

StaleReportGuard::~StaleReportGuard() {
  try {
    if (!folder_.empty() && last_write_time(folder_ / "report.json") == written_)
      RemoveEarlierRun(folder_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The report is gone, or is the user's. The command's own error is the one to show.
  }
}

}  // namespace lockstep::cli
