#include <set>

#include "base/units.h"
#include "cli/command.h"
#include "golden/compare.h"
#include "golden/trace_file.h"
#include "harness/cases/case.h"
#include "harness/traces/goldens.h"
#include "harness/traces/record.h"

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
                      ? TokenStream{recipe.start, 0}.Tokens(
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

Verdict VerifyGoldens(const GoldenFlags& flags, const Knobs& knobs) {
  std::vector<std::string> empty, missing;
  std::vector<Status> statuses;
  for (const Path& file :
       GoldenFiles(flags.paths.empty() ? std::vector{StandardGoldens()} : flags.paths, empty)) {
    const GoldenResult result = VerifyGolden(file, flags.verify_model, knobs);
    fmt::print("{} {}: {}\n", result.status == Status::kFail ? "FAIL" : Name(result.status),
               file.string(), result.detail);
    statuses.push_back(result.status);
    if (result.status == Status::kUndecided) missing.push_back(result.detail);
  }
  const std::string counts =
      fmt::format("{} of {} passed", std::ranges::count(statuses, Status::kPass),
                  WithNoun(std::ssize(statuses), "golden"));
  statuses.insert(statuses.end(), empty.size(), Status::kUndecided);
  fmt::print("{}: {}{}{}\n", UppercaseName(VerdictOf(statuses)), counts,
             ReasonsText("Missing", missing), ReasonsText("No .h5 file was found in", empty));
  return VerdictOf(statuses);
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
  CLI::App* const verify = app.add_subcommand("verify", "Compare this build with goldens");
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
