// Rank 0 passes on what engines say to the other ranks. The engines are in other processes, since
// commands fork, and MPI does not survive that.
#ifndef LOCKSTEP_CLI_MPI_RELAY_H_
#define LOCKSTEP_CLI_MPI_RELAY_H_

#include <functional>

#include "base/socket.h"
#include "cli/mpi/world.h"
#include "engine/knobs.h"

namespace lockstep::cli {

// Until `finished`. Throws an InputError if a rank stays silent, and Interrupted on a signal that
// is held.
void Relay(const World& world, const Socket& listener, const Knobs& knobs,
           const std::function<bool()>& finished);
// For each other rank, until rank 0 has finished.
void ServeRelay(const World& world, const Knobs& knobs);

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_MPI_RELAY_H_
