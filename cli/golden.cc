#include <set>

#include "cli/command.h"
#include "golden/compare.h"
#include "golden/trace_file.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/units.h"
#include "suites/case.h"
#include "suites/record.h"

namespace lockstep::cli {
namespace {

struct GoldenFlags {
  ModelFlags model;
  std::string tokens, out;
  std::string length = "64";
  std::string start = "0";
  std::vector<std::string> paths;
  std::string verify_model;
};

void RecordTo(const Path& path, const Recipe& recipe, const Knobs& knobs) {
  DemandWritable(path);
  const auto reference = ReferenceSubject(recipe.model, knobs, Numerics::kPublished);
  const Trace golden = RecordGolden(recipe, *reference, kMaxContext, knobs);
  if (!CompareTraces(golden, golden).datasets.empty()) {
    Refuse("{}: the logits hold a NaN, so no build could match them", recipe.model.name);
  }
  WriteTrace(golden, path);
  fmt::print("{}: {} tokens from position {}\n", path.string(), recipe.tokens.size(),
             WithCommas(recipe.start));
}

Verdict RecordGoldens(const GoldenFlags& flags, bool standard, const Knobs& knobs) {
  if (standard) {
    MakeFolder(flags.out);
    for (const auto& [name, recipe] : StandardRecipes(knobs))
      RecordTo(Path(flags.out) / name, recipe, knobs);
    return Verdict::kPass;
  }
  Recipe recipe{
      flags.model.Open(knobs), flags.start == "0" ? 0 : ParseCount(flags.start, "--start"), {}};
  const Config& config = recipe.model.config();
  recipe.tokens = flags.tokens.empty()
                      ? Line{recipe.start, 0}.Tokens(
                            config, std::min(ParseCount(flags.length, "--length"), kMaxContext + 1))
                      : ReadTokens(flags.tokens, config);
  CheckBlock(config, recipe.start, recipe.tokens);
  Path path = flags.out;
  if (path.extension() != ".h5") {
    MakeFolder(path);
    path /= "golden.h5";
  }
  RecordTo(path, recipe, knobs);
  return Verdict::kPass;
}

// Those of the checkout that this program lies in, or else of the one that it was built from.
std::string StandardGoldens() {
  std::error_code unknown;
  const Path beside =
      std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path().parent_path() /
      "golden/data";
  return is_directory(beside, unknown) ? beside.string() : LOCKSTEP_GOLDENS;
}

std::set<Path> GoldenFiles(const std::vector<std::string>& paths) {
  std::set<Path> files;
  for (const Path path : paths) {
    if (!is_directory(path)) {
      files.insert(path);
      continue;
    }
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.path().extension() == ".h5") files.insert(entry.path());
    }
  }
  return files;
}

// Holds the reference to the golden, and the engine on each instruction set, whole and step by
// step.
bool VerifyGolden(const Path& path, const std::string& model, const Knobs& knobs) {
  const Trace golden = ReadTrace(path);
  const Recipe recipe = RecipeOf(golden, model, knobs);
  std::string checked;
  const auto holds = [&](const std::string& who, Subject& subject, int64_t block) {
    const TraceDifference difference =
        CompareTraces(RecordGolden(recipe, subject, block, knobs), golden);
    if (!difference.unmatched.empty()) {
      Refuse("{}: not a golden: it has or lacks /{}", path.string(),
             Excerpt(difference.unmatched.front()));
    }
    if (difference.datasets.empty()) return true;
    fmt::print("FAIL {}: {}: {} in the golden\n", path.string(), who,
               difference.datasets.front().first);
    return false;
  };
  for (const std::string& isa : knobs.isa == "best" ? AvailableIsas() : std::vector{knobs.isa}) {
    Knobs with_isa = knobs;
    with_isa.isa = isa;
    const auto engine = EngineSubject(recipe.model, with_isa);
    if (!holds(isa + " in one feed", *engine, kMaxContext) ||
        !holds(isa + " step by step", *engine, 1))
      return false;
    checked += isa + ", ";
  }
  if (!holds("the reference", *ReferenceSubject(recipe.model, knobs, Numerics::kPublished),
             kMaxContext))
    return false;
  fmt::print("pass {}: {}reference\n", path.string(), checked);
  return true;
}

Verdict VerifyGoldens(const GoldenFlags& flags, const Knobs& knobs) {
  const std::set<Path> files =
      GoldenFiles(flags.paths.empty() ? std::vector{StandardGoldens()} : flags.paths);
  if (files.empty()) {
    fmt::print("UNDECIDED: no .h5 file was found\n");
    return Verdict::kUndecided;
  }
  size_t failed = 0;
  for (const Path& file : files) failed += VerifyGolden(file, flags.verify_model, knobs) ? 0 : 1;
  fmt::print("{}: {} of {} goldens hold\n", failed == 0 ? "PASS" : "FAIL", files.size() - failed,
             files.size());
  return failed == 0 ? Verdict::kPass : Verdict::kFail;
}

}  // namespace

Action GoldenCommand(CLI::App& app) {
  const auto flags = std::make_shared<GoldenFlags>();
  app.require_subcommand(1);
  CLI::App* const record = app.add_subcommand(
      "record", "Record the reference's results. With --out alone: the standard goldens");
  record->add_option("--out", flags->out, "An .h5 file, or a folder")->required();
  flags->model.AddModel(*record);
  flags->model.AddRevision(*record);
  auto* const tokens =
      record->add_option("--tokens", flags->tokens, "A file of token ids; seeded ones by default");
  record->add_option("--length", flags->length, "How many seeded tokens")
      ->capture_default_str()
      ->excludes(tokens);
  record->add_option("--start", flags->start, "Begin from a state planted at this position")
      ->capture_default_str();
  CLI::App* const verify = app.add_subcommand("verify", "Hold this build to goldens");
  verify->add_option("PATH", flags->paths,
                     "Goldens, or folders of them; the standard ones by default");
  verify->add_option("--model", flags->verify_model,
                     "Where the goldens' checkpoint is now, if it has moved");

  return [=](const Knobs& knobs) {
    if (verify->parsed()) return VerifyGoldens(*flags, knobs);
    const bool standard =
        record->parse_order().size() == 1 && Path(flags->out).extension() != ".h5";
    return RecordGoldens(*flags, standard, knobs);
  };
}

}  // namespace lockstep::cli
