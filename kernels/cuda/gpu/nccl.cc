#include "kernels/cuda/gpu/nccl.h"

#include <future>
#include <optional>
#include <set>
#include <thread>

#include "base/stopwatch.h"
#include "kernels/cuda/gpu/calls.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace lockstep::cuda {

#if __has_include(<nccl.h>)

namespace {

#define LOCKSTEP_NCCL(name) library.Find<decltype(name)>(#name)

struct Nccl {
  void Demand(ncclResult_t status, std::string_view call) const {
    if (status != ncclSuccess)
      throw SystemError(fmt::format("{}: {}", call, LOCKSTEP_NCCL(ncclGetErrorString)(status)));
  }

  Library library{"libnccl", {NCCL_MAJOR}, "a link between GPUs"};
  decltype(ncclSend)* send = LOCKSTEP_NCCL(ncclSend);
  decltype(ncclRecv)* receive = LOCKSTEP_NCCL(ncclRecv);
  decltype(ncclGetUniqueId)* new_id = LOCKSTEP_NCCL(ncclGetUniqueId);
  decltype(ncclCommInitRank)* join = LOCKSTEP_NCCL(ncclCommInitRank);
  decltype(ncclCommGetAsyncError)* error = LOCKSTEP_NCCL(ncclCommGetAsyncError);
  decltype(ncclCommAbort)* abort = LOCKSTEP_NCCL(ncclCommAbort);
};

// Ends the process, and so the job, unless its own life ends in time.
class Deadline {
 public:
  Deadline(double seconds, const char* call)
      : watcher_([seconds, call, met = met_.get_future()] {
          if (met.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready)
            return;
          std::fprintf(stderr, "lockstep: %s waits for a silent rank (see DSV41_EP_TIMEOUT)\n",
                       call);
          std::_Exit(2);
        }) {}
  ~Deadline() { met_.set_value(); }

 private:
  std::promise<void> met_;
  std::jthread watcher_;
};

// No two transfers depend on each other to begin, so none needs a group.
class Communicator final : public NcclLink {
 public:
  Communicator(const std::string& name, int rank, int ranks, LinkHost host)
      : host_(std::move(host)) {
    ncclUniqueId id{};
    LOCKSTEP_ASSERT(name.size() == sizeof(id.internal));
    name.copy(id.internal, name.size());
    host_.enter();
    const Deadline deadline(host_.patience_seconds, "ncclCommInitRank");
    nccl_.Demand(nccl_.join(&communicator_, ranks, id, rank), "ncclCommInitRank");
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  ~Communicator() override {
    Abort();
    host_.leave();
  }

  void Send(const void* from, int64_t bytes, int rank) override {
    Transfer("ncclSend", rank,
             [&] { return nccl_.send(from, bytes, ncclUint8, rank, communicator_, host_.stream); });
  }
  void Receive(void* to, int64_t bytes, int rank) override {
    Transfer("ncclRecv", rank, [&] {
      return nccl_.receive(to, bytes, ncclUint8, rank, communicator_, host_.stream);
    });
  }

  void Wait() override {
    for (WakingClock clock;
         communicator_ != nullptr && cudaStreamQuery(host_.stream) == cudaErrorNotReady;
         std::this_thread::yield()) {
      ncclResult_t status = ncclSuccess;
      nccl_.Demand(nccl_.error(communicator_, &status), "ncclCommGetAsyncError");
      if (status == ncclSuccess && clock.Tick() < host_.patience_seconds) continue;
      Abort();
      nccl_.Demand(status, "another rank has failed");
      throw SystemError("another rank is silent (see DSV41_EP_TIMEOUT)");
    }
  }

 private:
  // It may wait until the other ranks do the same.
  void Abort() {
    if (communicator_ == nullptr) return;
    const Deadline deadline(host_.patience_seconds, "ncclCommAbort");
    nccl_.abort(std::exchange(communicator_, nullptr));
  }

  // The first one to or from a rank waits while they connect.
  void Transfer(const char* call, int rank, const std::function<ncclResult_t()>& transfer) {
    if (communicator_ == nullptr) throw SystemError("another rank has gone");
    host_.enter();
    std::optional<Deadline> deadline;
    if (connected_.emplace(call, rank).second) deadline.emplace(host_.patience_seconds, call);
    nccl_.Demand(transfer(), call);
  }

  Nccl nccl_;
  LinkHost host_;
  ncclComm_t communicator_ = nullptr;
  std::set<std::pair<std::string_view, int>> connected_;
};

}  // namespace

bool HasNccl() {
  try {
    const Nccl loaded;
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::string NewNcclName() {
  const Nccl nccl;
  ncclUniqueId id{};
  nccl.Demand(nccl.new_id(&id), "ncclGetUniqueId");
  return {id.internal, sizeof(id.internal)};
}

std::unique_ptr<NcclLink> JoinNccl(const std::string& name, int rank, int ranks, LinkHost host) {
  return std::make_unique<Communicator>(name, rank, ranks, std::move(host));
}

#else

bool HasNccl() { return false; }
std::string NewNcclName() { return ""; }
std::unique_ptr<NcclLink> JoinNccl(const std::string& /*name*/, int /*rank*/, int /*ranks*/,
                                   LinkHost /*host*/) {
  return nullptr;
}

#endif

}  // namespace lockstep::cuda
