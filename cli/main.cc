#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>

#include "base/supervisor.h"
#include "cli/command.h"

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
  add("check", "Prove the engine equal to the reference, however tokens are fed", CheckCommand);
  add("faults", "Plant known bugs, and show which suite catches each", FaultsCommand);
  add("repro", "Replay one failure, and locate it", ReproCommand);
  add("bench", "Measure speed and memory, and check every run that is timed", BenchCommand);
  add("sweep", "Find the best settings of some environment variables", SweepCommand);
  add("gate", "Hold an engine to a baseline's speed, and to a stored report", GateCommand);
  add("kernels", "Check and time each kernel at the released shape", KernelsCommand);
  add("generate", "Answer a text, or go on from some token ids", GenerateCommand);
  add("serve", "Serve the Anthropic and OpenAI chat APIs over HTTP", ServeCommand);
  add("run", "Write a trace of some tokens", RunCommand);
  add("diff", "Name the first place where two traces part", DiffCommand);
  add("golden", "Pin results, and hold a build to them", GoldenCommand);
  add("synth", "Write a synthetic checkpoint", SynthCommand);
  add("inspect", "Describe a checkpoint and the memory that it needs", InspectCommand);
  add("knobs", "List the environment variables, and their values now", KnobsCommand);
  add("store", "List, check or clean the prefix cache's store", StoreCommand);
  add("worker", "Serve the engine protocol on standard input and output", WorkerCommand);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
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
  const Verdict verdict = actions.at(app.get_subcommands().front())(knobs);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    Refuse("cannot write to standard output");
  return static_cast<int>(verdict);
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file that may not grow is then an error like a full disk.
  // Checks copy far states again and again. Keeping freed memory spares most of the page faults.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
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
