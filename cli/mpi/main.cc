// lockstep-mpi, which `lockstep` becomes under mpirun. Rank 0 starts the command as a child and
// relays for it. The other ranks only hold experts.
#include <sys/wait.h>
#include <unistd.h>

#include "base/signals.h"
#include "base/system.h"
#include "base/units.h"
#include "cli/mpi/relay.h"
#include "engine/shards/messages.h"
#include "engine/shards/shard.h"

namespace lockstep::cli {
namespace {

// Of the first of these that is set, as Open MPI and MPICH name them.
int64_t NumberOf(const Environment& environment, std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    if (environment.contains(name)) return ReadCount(environment.at(name)).value_or(0);
  }
  return 0;
}

pid_t StartCommand(char** argv, const Environment& environment, const Path& relay, int64_t device,
                   const HeldSignals& signals) {
  const Path program = ThisProgram().parent_path() / "lockstep";
  const pid_t child = fork();
  if (child < 0) RefuseWithErrno(program, "start");
  if (child > 0) return child;
  EndWithParent(SIGTERM);
  signals.Release();
  // It is not a rank, and neither is any engine that it starts.
  for (const auto& [name, value] : environment) {
    if (name.starts_with("OMPI_") || name.starts_with("PMI")) unsetenv(name.c_str());
  }
  setenv("DSV41_EP_RELAY", relay.c_str(), 1);
  setenv("DSV41_DEVICE", std::to_string(device).c_str(), 1);
  execv(program.c_str(), argv);
  std::perror(program.c_str());
  _exit(2);
}

int RunRank(char** argv) {
  const Environment environment = ProcessEnvironment();
  std::vector<std::string> warnings;
  Knobs knobs = ReadKnobs(environment, warnings);
  knobs.device = (knobs.device + NumberOf(environment, {"OMPI_COMM_WORLD_LOCAL_RANK",
                                                        "MPI_LOCALRANKID", "SLURM_LOCALID"})) %
                 1024;
  if (NumberOf(environment, {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}) > 0) {
    ServeRelay(World(), knobs);
    return 0;
  }
  const int64_t ranks = NumberOf(environment, {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  const int64_t shards = std::ssize(ShardStarts(knobs.shards, 1, ranks)) - 1;
  if (shards != ranks)
    Refuse("DSV41_EP_SHARDS has {} counts, but there are {} ranks", shards, ranks);

  const HeldSignals signals;
  const ScratchFolder folder;
  const Socket listener = Socket::Listen(folder.path() / kRelaySocket);
  const pid_t command = StartCommand(argv, environment, folder.path(), knobs.device, signals);
  int status = 0;
  Relay(World(), listener, knobs, [&] { return waitpid(command, &status, WNOHANG) == command; });
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace
}  // namespace lockstep::cli

// A rank that exits without having finalised makes mpirun end the others.
int main(int /*argc*/, char** argv) {
  try {
    return lockstep::cli::RunRank(argv);
  } catch (const lockstep::Interrupted&) {
    return 130;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", error.what());
    return 2;
  }
}
