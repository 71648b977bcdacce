#include "cli/command.h"

#include <charconv>
#include <fstream>

#include "base/units.h"
#include "golden/npy.h"
#include "golden/trace_file.h"
#include "model/token_file.h"

namespace lockstep::cli {

CLI::Option* ModelFlags::AddModel(CLI::App& app) {
  return app
      .add_option("--model", model,
                  "A checkpoint folder, or a preset: toy, toy-draft, skeleton, tall or wide")
      ->capture_default_str();
}

void ModelFlags::AddRevision(CLI::App& app) {
  app.add_option("--revision", revision, "The release of the model's code")
      ->check(CLI::IsMember({"1017", "original"}))
      ->capture_default_str();
}

void SubjectFlags::Add(CLI::App& app) {
  app.add_option("--impl", impl, "What computes; the engine, unless the numerics are float")
      ->check(CLI::IsMember({"engine", "reference"}));
  app.add_option("--numerics", numerics, "With every rounding, or in float64 with none")
      ->check(CLI::IsMember({"published", "float"}))
      ->capture_default_str();
}

bool SubjectFlags::IsReference() const {
  if (impl == "engine" && numerics == "float") Refuse("--numerics float needs --impl reference");
  return impl == "reference" || numerics == "float";
}

std::unique_ptr<Subject> SubjectFlags::Make(const Model& model, const Knobs& knobs) const {
  if (!IsReference()) return EngineSubject(model, knobs);
  return ReferenceSubject(model, knobs,
                          numerics == "float" ? Numerics::kFloat : Numerics::kPublished);
}

CLI::Option* EngineFlags::Add(CLI::App& app) {
  CLI::Option* const engine = app.add_option(
      "--engine", command, "A shell command that starts your engine, which speaks the protocol");

  app.add_option("--timeout", timeout,
                 "Seconds to wait for each of its replies; by default that follows its speed")
      ->check(CLI::PositiveNumber)
      ->needs(engine);
  return engine;
}

std::unique_ptr<Launcher> EngineFlags::MakeLauncher(const Path& log) const {
  if (command.empty()) return nullptr;
  return std::make_unique<Launcher>(command, timeout > 0 ? std::optional(timeout) : std::nullopt,
                                    log);
}

CLI::Option* AddWeightsFormat(CLI::App& app, bool& bfloat16) {
  return app
      .add_option_function<std::string>(
          "--weights", [&bfloat16](const std::string& format) { bfloat16 = format == "bfloat16"; },
          "How weights are stored: as released, in fp8 and fp4, or as plain bfloat16")
      ->check(CLI::IsMember({"released", "bfloat16"}));
}

CLI::Option* AddWithout(CLI::App& app, bool& without_engram) {
  return app
      .add_option_function<std::string>(
          "--without", [&without_engram](const std::string& /*part*/) { without_engram = true; },
          "Leave this part of the model out of the probes, for a port that lacks it")
      ->check(CLI::IsMember({"engram"}));
}

void DemandEmptyFolder(const std::string& folder) {
  if (std::filesystem::is_regular_file(folder)) Refuse("{}: a file, and not a folder", folder);
  if (std::filesystem::is_directory(folder) && !std::filesystem::is_empty(folder))
    Refuse("{}: not empty, and this command overwrites nothing", folder);
}

std::vector<int32_t> ReadTokens(const std::string& path, const Config& config) {
  const Path file = path == "-" ? "/dev/stdin" : path;
  std::vector<int32_t> tokens =
      path != "-" && FileStartsWith(path, "\x89HDF\r\n\x1A\n") ? ReadTrace(file).List("tokens")
      : path != "-" && FileStartsWith(path, "\x93NUMPY")
          ? Trace{{{"tokens", ReadNpy(file)}}, {}, path}.List("tokens")
          : ParseTokens(DecodeText(ReadFile(file, kMaxTokenFileBytes)), path, config.vocab);
  try {
    CheckBlock(config, 0, tokens);
  } catch (const InputError& error) {
    Refuse("{}: {}", path, error.what());
  }
  return tokens;
}

Path Shipped(std::string_view folder) {
  const Path here = ThisProgram().parent_path();
  std::error_code absent;
  for (const Path& root : {here / LOCKSTEP_DATA_FROM_BIN, here.parent_path()}) {
    if (is_directory(root / "golden/data", absent)) return (root / folder).lexically_normal();
  }
  return Path(LOCKSTEP_SOURCE) / folder;
}

CLI::Option* AddMinutes(CLI::App& app, std::optional<double>& minutes, const std::string& help,
                        const std::string& flag) {
  return app.add_option_function<double>(
      flag,
      [&minutes, flag](double value) {
        if (!(value > 0 && value <= 1e6)) Refuse("{}: must be above 0 and at most a million", flag);
        minutes = value;
      },
      help);
}

std::string CommandLine() {
  const std::vector<std::string> words = ProgramArguments();
  std::string line = "lockstep";
  for (size_t i = 1; i < words.size(); ++i) line += " " + ShellWord(words[i]);
  return line;
}

uint64_t ParseSeed(const std::string& text) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    Refuse("--seed: '{}' is not a whole number of 0 or more", Excerpt(text));
  }
  return seed;
}

}  // namespace lockstep::cli
