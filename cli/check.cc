#include "suites/check.h"

#include <malloc.h>
#include <unistd.h>

#include "cli/command.h"
#include "model/units.h"
#include "suites/meters.h"

namespace lockstep::cli {
namespace {

struct CheckFlags {
  ModelFlags model;
  std::vector<std::string> blocks, contexts;
  std::string seed = "0";
  std::string out = ".";
  CheckOptions options;
};

// One line on a terminal, rewritten ten times a second and erased at the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_at_ >= 0) std::fputs("\r\x1B[K", stderr);
  }

  void Show(size_t done, size_t total, const std::string& doing) {
    const double now = stopwatch_.seconds();
    if (!on_terminal_ || now < shown_at_ + 0.1) return;
    shown_at_ = now;
    const std::string line = fmt::format("[{}/{}, {:.0f} s] {}", done, total, now, doing);
    fmt::print(stderr, "\r{}\x1B[K", Excerpt(line, 76));
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Stopwatch stopwatch_;
  double shown_at_ = -1;
};

CheckReport CheckEngine(const Model& model, CheckOptions options) {
  // Each case copies far states a few times. Keeping freed memory spares most of the page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  ProgressLine line;
  options.progress = std::bind_front(&ProgressLine::Show, &line);
  return RunCheck(
      model, [&](const Knobs& knobs) { return EngineSubject(model, knobs); }, options);
}

}  // namespace

Action CheckCommand(CLI::App& app) {
  const auto flags = std::make_shared<CheckFlags>();
  flags->model.AddModel(app);
  flags->model.AddRevision(app);
  app.add_option("--suites", flags->options.suites,
                 "Of cold, replay, causal, rope, boundary and snapshot; all by default")
      ->delimiter(',');
  app.add_option("--blocks", flags->blocks, "Block sizes; 1,128,256,512 by default")
      ->delimiter(',');
  app.add_option("--contexts", flags->contexts,
                 "4k,32k,1m by default. Up to 8k they are fed and beyond it planted, unless they "
                 "end in :fed or :planted")
      ->delimiter(',');
  app.add_option("--minutes", flags->options.minutes, "The time to fit into")
      ->capture_default_str();
  app.add_option("--seed", flags->seed, "Of the tokens and the planted states")
      ->capture_default_str();
  app.add_option("--out", flags->out, "The folder for report.json")->capture_default_str();

  return [flags](const Knobs& knobs) {
    CheckOptions options = flags->options;
    options.knobs = knobs;
    options.seed = ParseSeed(flags->seed);
    if (!(options.minutes > 0 && options.minutes <= 1e6))
      Refuse("--minutes: must be above 0 and at most a million");
    if (!flags->blocks.empty()) options.blocks.clear();
    for (const std::string& block : flags->blocks)
      options.blocks.push_back(ParseCount(block, "--blocks"));
    for (const std::string& context : flags->contexts)
      options.contexts.push_back(ParseContext(context));
    const Model model = flags->model.Open(knobs);
    const Path path = Path(flags->out) / "report.json";
    MakeFolder(flags->out);
    DemandWritable(path);

    const CheckReport report = CheckEngine(model, options);
    fmt::print("{}", RenderText(report));
    WriteFile(path, RenderJson(report));
    return report.verdict();
  };
}

}  // namespace lockstep::cli
