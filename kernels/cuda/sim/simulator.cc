// A device that is this CPU. cuBLAS and NCCL have stand-ins, which keep only their contracts.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <new>
#include <optional>

#include "base/socket.h"
#include "base/stopwatch.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/sim/entrances.h"
#include "kernels/host_memory.h"

namespace lockstep::cuda {
namespace {

std::atomic<int64_t> simulated_bytes = 0;

// Rank 0 listens at `name`.
class SocketLink final : public Link {
 public:
  SocketLink(const std::optional<Socket>& listener, const std::string& name, int rank, int ranks,
             int64_t patience_seconds) {
    if (listener) listener->SetPatience(patience_seconds);
    if (rank > 0)
      peers_.emplace(0, Socket::Connect(name)).first->second.Write(BytesOf(std::array{rank}));
    for (int i = 1; rank == 0 && i < ranks; ++i) {
      Socket peer = listener.value().Accept();
      std::array<int, 1> theirs{};
      peer.Read(WritableBytesOf(theirs));
      peers_.emplace(theirs[0], std::move(peer));
    }
    for (const auto& [number, peer] : peers_) peer.SetPatience(patience_seconds);
  }

  void Send(const void* from, int64_t bytes, int rank) override {
    peers_.at(rank).Write({static_cast<const uint8_t*>(from), static_cast<size_t>(bytes)});
  }
  void Receive(void* to, int64_t bytes, int rank) override {
    peers_.at(rank).Read({static_cast<uint8_t*>(to), static_cast<size_t>(bytes)});
  }

 private:
  std::map<int, Socket> peers_;
};

class Simulator final : public Device {
 public:
  Simulator(bool reversed, int64_t patience_seconds, std::optional<int64_t> memory_bytes)
      : reversed_(reversed), patience_seconds_(patience_seconds), memory_bytes_(memory_bytes) {}
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  ~Simulator() override { Free(use_.bytes); }

  int64_t multiprocessors() const override { return 1; }
  DeviceUse Use() override { return use_; }
  std::optional<DeviceLimits> Limits() const override { return std::nullopt; }
  std::optional<int64_t> FreeBytes() const override {
    return memory_bytes_ ? std::optional(*memory_bytes_ - simulated_bytes) : std::nullopt;
  }

  std::unique_ptr<Memory> Reserve(int64_t bytes) override {
    return std::make_unique<Counted>(*this, bytes);
  }

  const uint8_t* Share(Bytes host) override {
    Count(std::ssize(host));
    auto* const copy =
        static_cast<uint8_t*>(shared_.emplace_back(::operator new(host.size(), kAlignment)).get());
    Upload(host, copy);
    return copy;
  }

  void Upload(Bytes host, void* to) override { std::ranges::copy(host, static_cast<uint8_t*>(to)); }
  void Download(const void* from, std::span<uint8_t> host) override {
    std::copy_n(static_cast<const uint8_t*>(from), host.size(), host.begin());
  }

  void Run(const Launch& launch) override {
    const Stopwatch stopwatch;
    sim::Simulate(launch, reversed_);
    use_.busy_seconds += stopwatch.seconds();
  }

  // In plain ascending order, which is not lockstep's.
  void Run(const Gemm& gemm) override {
    const auto value = [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); };
    for (int64_t m = 0; m < gemm.y.count; ++m) {
      for (int64_t n = 0; n < gemm.y.width; ++n) {
        float sum = 0;
        for (int64_t k = 0; k < gemm.x.width; ++k)
          sum += value(gemm.x[m][k]) * value(gemm.weights[n][k]);
        gemm.y[m][n] = sum;
      }
    }
  }

  std::unique_ptr<Graph> Capture(std::span<const Launch> launches) override {
    return std::make_unique<Frozen>(*this, launches);
  }

  std::string LinkEnd() override { return std::to_string(getpid()); }

  std::string NewLinkName() override {
    const Path path = link_folder_.emplace().path() / "link";
    listener_ = Socket::Listen(path);
    return path;
  }

  std::unique_ptr<Link> Join(const std::string& name, int rank, int ranks) override {
    auto link = std::make_unique<SocketLink>(listener_, name, rank, ranks, patience_seconds_);
    link_folder_.reset();
    return link;
  }

 private:
  static constexpr std::align_val_t kAlignment{256};
  struct Delete {
    void operator()(void* data) const { ::operator delete(data, kAlignment); }
  };

  class Counted final : public Memory {
   public:
    Counted(Simulator& device, int64_t bytes)
        : device_(device), memory_(ReserveHostMemory(bytes)) {}
    ~Counted() override { device_.Free(committed_); }

    uint8_t* data() const override { return memory_->data(); }
    void Commit(int64_t bytes) override {
      memory_->Commit(bytes);
      if (bytes <= committed_) return;
      device_.Count(bytes - committed_);
      committed_ = bytes;
    }

   private:
    Simulator& device_;
    std::unique_ptr<Memory> memory_;
    int64_t committed_ = 0;
  };

  class Frozen final : public Graph {
   public:
    Frozen(Simulator& device, std::span<const cuda::Launch> launches)
        : device_(device), launches_(launches.begin(), launches.end()) {}
    void Launch() override {
      for (const cuda::Launch& launch : launches_) device_.Run(launch);
    }

   private:
    Simulator& device_;
    std::vector<cuda::Launch> launches_;
  };

  void Count(int64_t bytes) {
    if (bytes > FreeBytes().value_or(bytes))
      throw ResourceError(
          "out of memory on the GPU: the simulator has reached DSV41_SIM_MEMORY_GB");
    simulated_bytes += bytes;
    use_.peak_bytes = std::max(use_.peak_bytes, use_.bytes += bytes);
  }
  void Free(int64_t bytes) {
    simulated_bytes -= bytes;
    use_.bytes -= bytes;
  }

  bool reversed_;
  int64_t patience_seconds_;
  std::optional<int64_t> memory_bytes_;
  DeviceUse use_;
  std::list<std::unique_ptr<void, Delete>> shared_;
  std::optional<ScratchFolder> link_folder_;
  std::optional<Socket> listener_;
};

}  // namespace

std::unique_ptr<Device> OpenSimulator(bool reversed, int64_t patience_seconds,
                                      std::optional<int64_t> memory_bytes) {
  return std::make_unique<Simulator>(reversed, patience_seconds, memory_bytes);
}

}  // namespace lockstep::cuda
