#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>

#include "base/janitor.h"
#include "base/supervisor.h"
#include "cli/command.h"
#include "cli/out_folder.h"

namespace lockstep::cli {
namespace {

constexpr int kBadInput = 2;
constexpr int kInterrupted = 130;

// MPI is a program's of its own, so that this one neither needs it nor waits for it to load.
void BecomeARankIfOne(char** argv) {
  const Environment environment = ProcessEnvironment();
  for (const char* const name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (!environment.contains(name) || environment.at(name) == "1") continue;
    const Path program = ThisProgram().parent_path() / "lockstep-mpi";
    execv(program.c_str(), argv);
    Refuse(
        "{}: cannot run it; for ranks, install libopenmpi-dev, remove build/build.ninja and build "
        "again",
        program.string());
  }
}

bool IsBlank(std::string_view text) {
  return text.find_first_not_of(", \t\r\n") == std::string_view::npos;
}

// An unset shell variable leaves an empty argument, and the default would silently take its place.
void RefuseEmptyArguments(std::span<char*> arguments) {
  const bool takes_text = !arguments.empty() && std::string_view(arguments.front()) == "generate";
  std::string_view before;
  for (std::string_view argument : arguments) {
    const size_t equals = argument.starts_with("--") ? argument.find('=') : std::string_view::npos;
    const std::string_view flag =
        equals == std::string_view::npos ? before : argument.substr(0, equals);
    const std::string_view value =
        equals == std::string_view::npos ? argument : argument.substr(equals + 1);
    const bool of_flag = flag.starts_with("--");
    const bool is_text =
        takes_text && (!of_flag || flag == "--text" || flag == "--system" || flag == "--raw" ||
                       flag == "--json" || flag == "--thinking" || flag == "--no-stop");
    if (IsBlank(value) && !is_text)
      Refuse("{} is empty; is a shell variable unset?",
             of_flag ? fmt::format("{}: its value", Excerpt(flag)) : "an argument");
    before = equals == std::string_view::npos ? argument : "";
  }
}

bool HasBlankItem(std::string_view list) {
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = list.find(',', start);
    if (IsBlank(list.substr(start, end - start))) return true;
  }
  return false;
}

// Likewise within a list such as "cold,", where the parser would drop the empty item.
void RefuseEmptyItems(const CLI::App& command, std::span<char*> arguments) {
  const std::vector<const CLI::Option*> positionals =
      command.get_options([](const CLI::Option* option) { return option->get_positional(); });
  const CLI::Option* const positional = positionals.empty() ? nullptr : positionals.front();
  const CLI::Option* option = positional;  // The one that takes the next value.
  for (std::string_view value : arguments) {
    if (value.starts_with("--")) {
      const size_t equals = value.find('=');
      option = command.get_option_no_throw(std::string(value.substr(0, equals)));
      if (option != nullptr && option->get_items_expected_max() == 0) option = positional;
      if (equals == std::string_view::npos) continue;
      value.remove_prefix(equals + 1);
    }
    if (option != nullptr && option->get_delimiter() == ',' && HasBlankItem(value))
      Refuse("{}: an item of '{}' is empty; is a shell variable unset?", option->get_name(),
             Excerpt(value));
    if (option == nullptr || !option->get_allow_extra_args()) option = positional;
  }
}

// Those that serve keep no scratch folder, and may replace this process.
bool Serves(const std::string& command) {
  return command == "worker" || command == "serve" || command == "generate";
}

bool WritesReports(const CLI::App& command) {
  return command.get_option_no_throw("--formats") != nullptr;
}

bool GivesVerdict(const CLI::App& command) {
  const std::string& name = command.get_name();
  return WritesReports(command) || name == "repro" || name == "diff" ||
         (name == "golden" && command.got_subcommand("verify"));
}

// Without memory or disk space, a command that gives a verdict is undecided.
Verdict RunAction(const Action& action, const CLI::App& command, const Knobs& knobs) {
  std::optional<Janitor> janitor;
  if (!Serves(command.get_name())) janitor.emplace();
  if (!GivesVerdict(command)) return action(knobs);
  std::string cause;
  try {
    return action(knobs);
  } catch (const ResourceError& error) {
    cause = error.what();
  } catch (const std::filesystem::filesystem_error& error) {
    if (!IsShortage(error.code().value())) throw;
    cause = error.what();
  } catch (const std::bad_alloc&) {
    cause = "out of memory";
  }
  fmt::print("UNDECIDED: {}\n", Excerpt(cause, 2000));
  return Verdict::kUndecided;
}

int Main(int argc, char** argv) {
  BecomeARankIfOne(argv);
  CLI::App app(
      "An engine for DeepSeek V4.1 Flash, a slow reference, and the proof that they agree.\n"
      "Exit status: 0 passed, 1 a mismatch or a regression, 2 bad usage or input, 3 undecided.",
      "lockstep");
  app.set_version_flag(
      "--version", fmt::format("lockstep {}, arithmetic {}", LOCKSTEP_VERSION, kArithmeticVersion));
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const char* help, Action (*declare)(CLI::App&)) {
    CLI::App* const command = app.add_subcommand(name, help);
    actions[command] = declare(*command);
  };
  add("check", "Check your engine, or lockstep's own, however tokens are fed", CheckCommand);
  add("faults", "Plant known bugs, and show which suite catches each", FaultsCommand);
  add("repro", "Replay one failure, and locate it", ReproCommand);
  add("bench", "Measure speed and memory, and check every run that is timed", BenchCommand);
  add("sweep", "Find the best settings of some environment variables", SweepCommand);
  add("gate", "Compare an engine with a baseline's speed, and with a stored report", GateCommand);
  add("kernels", "Check and time each kernel at the released shape", KernelsCommand);
  add("generate", "Answer a text, or continue some token ids", GenerateCommand);
  add("serve", "Serve the Anthropic and OpenAI chat APIs over HTTP", ServeCommand);
  add("run", "Write a trace of some tokens", RunCommand);
  add("diff", "Name the first place where two traces differ", DiffCommand);
  add("golden", "Record results, and compare a build with them", GoldenCommand);
  add("synth", "Write a synthetic checkpoint", SynthCommand);
  add("probes", "Write the probes out, for an engine's own test suite", ProbesCommand);
  add("inspect", "Describe a checkpoint and the memory that it needs", InspectCommand);
  add("knobs", "List the environment variables, and their values now", KnobsCommand);
  add("store", "List, check or clean the prefix cache's store", StoreCommand);
  add("worker", "Serve the engine protocol on standard input and output", WorkerCommand);
  const std::span<char*> arguments = std::span(argv, argc).subspan(1);
  const auto named = std::ranges::find_if(actions, [&](const auto& action) {
    return !arguments.empty() && action.first->get_name() == arguments.front();
  });
  StaleReportGuard stale_report(arguments);
  if (named == actions.end() || !WritesReports(*named->first)) stale_report.Dismiss();
  RefuseEmptyArguments(arguments);
  if (named != actions.end()) RefuseEmptyItems(*named->first, arguments.subspan(1));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    stale_report.Dismiss();
    return app.exit(request);
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kBadInput;
  }
  std::vector<std::string> warnings;
  const Knobs knobs = ReadKnobs(ProcessEnvironment(), warnings);
  for (const std::string& warning : warnings)
    fmt::print(stderr, "lockstep: warning: {}\n", warning);
  const CLI::App* const command = app.get_subcommands().front();
  const Verdict verdict = RunAction(actions.at(command), *command, knobs);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    Refuse("cannot write to standard output");
  return static_cast<int>(verdict);
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file that may not grow is then an error like a full disk.
  // Checks copy far states again and again. Keeping freed memory spares most of the page faults.
  lockstep::KeepFreedMemory();
  std::string cause;
  try {
    return lockstep::cli::Main(argc, argv);
  } catch (const lockstep::Interrupted&) {
    std::fputs("lockstep: interrupted\n", stderr);
    return lockstep::cli::kInterrupted;
  } catch (const std::bad_alloc&) {
    cause = "out of memory";
  } catch (const CLI::ParseError& error) {
    cause = std::string(error.what()) + " (see --help)";
  } catch (const std::exception& error) {
    cause = error.what();
  }
  std::fprintf(stderr, "lockstep: %s\n", lockstep::Excerpt(cause, 2000).c_str());
  return lockstep::cli::kBadInput;
}
