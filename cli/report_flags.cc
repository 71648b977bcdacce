#include "cli/report_flags.h"

#include "base/units.h"
#include "cli/out_folder.h"
#include "reports/report_json.h"

namespace lockstep::cli {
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
  const std::vector<std::string> kept = RemoveEarlierRun(folder);
  if (!kept.empty())
    fmt::print(stderr, "lockstep: warning: {} keeps {} that this run did not write, such as {}\n",
               folder, WithNoun(std::ssize(kept), "repro file"), Excerpt(kept.front()));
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
    if (type == ".json") DemandReplaceableReport(path);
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
