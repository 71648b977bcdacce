#include "cli/report_flags.h"

#include <fstream>

#include "harness/diagnosis/repro_file.h"
#include "reports/report_json.h"

namespace lockstep::cli {
namespace {

struct Rendering {
  std::string_view format;
  std::string_view file;
  std::string_view mark;  // Near the start of every such file that lockstep writes.
};

constexpr std::array<Rendering, 4> kRenderings = {
    {{"csv", "report.csv", "suite,name,status,"},
     {"junit", "report.xml", R"(<testsuite name="lockstep )"},
     {"md", "report.md", "<!-- lockstep report -->"},
     {"html", "report.html", R"(<meta name="generator" content="lockstep">)"}}};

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

// Removes those that the earlier report names, unless they were edited after it.
void RemoveEarlierRepros(const Path& folder, const Path& report, const std::string& report_text) {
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
  if (!kept.empty())
    fmt::print(stderr,
               "lockstep: warning: {} has {} repro files that are not of this run, such as {}; "
               "they are left as they are\n",
               folder.string(), kept.size(), Excerpt(kept.front()));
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

}  // namespace

void ReportFlags::Add(CLI::App& app, const std::string& help) {
  named = app.add_option("--out", folder, help)->capture_default_str();
  app.add_option("--formats", formats,
                 "Beside report.json; by default all with --out, and none without")
      ->delimiter(',')
      ->check(CLI::IsMember({"json", "csv", "junit", "md", "html"}));
}

std::vector<Path> ReportFlags::Files() const {
  if (folder.empty()) {
    if (!formats.empty()) Refuse("--formats needs --out");
    return {};
  }
  std::vector<Path> files = {Path(folder) / "report.json"};
  for (const Rendering& rendering : kRenderings) {
    if (formats.empty() ? named->count() > 0 : std::ranges::count(formats, rendering.format) > 0)
      files.push_back(Path(folder) / rendering.file);
  }
  return files;
}

void ReportFlags::Prepare() const {
  if (Files().empty()) return;
  MakeFolder(folder);
  DemandWritable(Files().front());
  RemoveEarlierRepros(folder, Files().front(), EarlierReport(Files().front()));
  remove(weakly_canonical(Files().front()));
  if (const Path log = EngineLogIn(folder); FileStartsWith(log, "#")) remove(weakly_canonical(log));
  for (const Rendering& rendering : kRenderings) {
    const Path path = Path(folder) / rendering.file;
    if (IsOurs(path, rendering)) remove(weakly_canonical(path));
  }
}

Path ReportFlags::EngineLogFile() const {
  Path path = EngineLogIn(folder);
  if (path.filename() != "engine.log")
    fmt::print(stderr,
               "lockstep: warning: engine.log is not a log of lockstep, so the engine's output "
               "goes to {}\n",
               path.lexically_normal().string());
  return path;
}

void ReportFlags::Write(const Json& json, const Document& document, const std::string& text) const {
  std::fputs(text.c_str(), stdout);
  for (const Path& path : Files()) {
    const Path type = path.extension();
    // Another run may have put its report.json there meanwhile, but so may the engine or the user.
    if (type == ".json") EarlierReport(path);
    if (type != ".json" && exists(path)) {
      fmt::print(stderr,
                 "lockstep: warning: {} is not a report of lockstep, and is left as it is\n",
                 path.string());
      continue;
    }
    WriteFile(path, type == ".json"  ? DumpJson(json, 1) + "\n"
                    : type == ".csv" ? RenderCsv(json)
                    : type == ".xml" ? RenderJUnit(json)
                    : type == ".md"  ? RenderMarkdown(document)
                                     : RenderHtml(document));
  }
}

}  // namespace lockstep::cli
