#include "cli/mpi/world.h"

#include <mpi.h>

#include <limits>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"

namespace lockstep::cli {
namespace {

void Await(const std::function<bool()>& ready, const std::function<void()>& waiting) {
  constexpr double kAwakeSeconds = 2e-3;
  for (const Stopwatch stopwatch; !ready(); waiting()) {
    const double waited = stopwatch.seconds();
    waited < kAwakeSeconds
        ? std::this_thread::yield()
        : std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 16, 0.01)));
  }
}

void Finish(MPI_Request& request, const std::function<void()>& waiting) {
  int done = 0;
  Await([&] { return MPI_Test(&request, &done, MPI_STATUS_IGNORE), done != 0; }, waiting);
}

}  // namespace

World::World() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
}

// To finalise would wait for ranks that are in no state to.
World::~World() {
  if (std::uncaught_exceptions() == 0) MPI_Finalize();
}

void World::Send(int rank, const std::string& message, const std::function<void()>& waiting) const {
  if (message.size() > std::numeric_limits<int>::max())
    Refuse("a message between ranks is more than 2 GiB; lower DSV41_HC_PREFILL_CHUNK");
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, rank, 0, MPI_COMM_WORLD,
            &request);
  Finish(request, waiting);
}

std::string World::Receive(int rank, const std::function<void()>& waiting) const {
  int found = 0;
  MPI_Status status{};
  Await([&] { return MPI_Iprobe(rank, 0, MPI_COMM_WORLD, &found, &status), found != 0; }, waiting);
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  std::string message(bytes, '\0');
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(message.data(), bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &request);
  Finish(request, waiting);
  return message;
}

}  // namespace lockstep::cli
