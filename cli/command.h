// What the commands share.
#ifndef LOCKSTEP_CLI_COMMAND_H_
#define LOCKSTEP_CLI_COMMAND_H_

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "base/system.h"
#include "harness/protocol/remote_subject.h"
#include "harness/subject/subject.h"
#include "reports/check_report.h"

namespace lockstep::cli {

// Each of these declares a command's options, and returns what runs it once they are parsed.
using Action = std::function<Verdict(const Knobs&)>;
Action CheckCommand(CLI::App& app);
Action FaultsCommand(CLI::App& app);
Action ReproCommand(CLI::App& app);
Action BenchCommand(CLI::App& app);
Action SweepCommand(CLI::App& app);
Action GateCommand(CLI::App& app);
Action KernelsCommand(CLI::App& app);
Action RunCommand(CLI::App& app);
Action DiffCommand(CLI::App& app);
Action GoldenCommand(CLI::App& app);
Action SynthCommand(CLI::App& app);
Action ProbesCommand(CLI::App& app);
Action InspectCommand(CLI::App& app);
Action KnobsCommand(CLI::App& app);
Action StoreCommand(CLI::App& app);
Action WorkerCommand(CLI::App& app);
Action GenerateCommand(CLI::App& app);
Action ServeCommand(CLI::App& app);

// --model and --revision.
struct ModelFlags {
  std::string model = "toy";
  std::string revision = "1017";
  std::string tokenizer{};  // Gives a preset its vocabulary.

  CLI::Option* AddModel(CLI::App& app);
  void AddRevision(CLI::App& app);
  Model Open(const Knobs& knobs) const {
    return OpenModel(model, ParseRevision(revision), knobs, tokenizer);
  }
};

// --impl and --numerics.
struct SubjectFlags {
  std::string impl;
  std::string numerics = "published";

  void Add(CLI::App& app);
  // Throws an InputError for a pair that does not exist.
  bool IsReference() const;
  std::unique_ptr<Subject> Make(const Model& model, const Knobs& knobs) const;
};

// --engine and --timeout.
struct EngineFlags {
  std::string command;
  double timeout = 0;

  CLI::Option* Add(CLI::App& app);
  // Null without --engine. The engine's output goes to `log`, unless that is empty.
  std::unique_ptr<Launcher> MakeLauncher(const Path& log) const;
};

// --weights, which sets `bfloat16`.
CLI::Option* AddWeightsFormat(CLI::App& app, bool& bfloat16);
// --without, which sets `without_engram`.
CLI::Option* AddWithout(CLI::App& app, bool& without_engram);
// For a folder that a command fills, and that might hold real weights.
void DemandEmptyFolder(const std::string& folder);

// A list in text or in a .npy file, or the /tokens of a trace. "-" is standard input.
std::vector<int32_t> ReadTokens(const std::string& path, const Config& config);

// A folder that comes with the program, by its path in a checkout. It is looked for where it is
// installed, in the checkout that the program lies in, and in the one that it was built from.
Path Shipped(std::string_view folder);
inline std::string StandardGoldens() { return Shipped("golden/data"); }

CLI::Option* AddMinutes(CLI::App& app, std::optional<double>& minutes, const std::string& help,
                        const std::string& flag = "--minutes");
// How this process was started, fit for a shell.
std::string CommandLine();

// A whole number of 0 or more.
uint64_t ParseSeed(const std::string& text);

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_COMMAND_H_
