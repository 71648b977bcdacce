// A real GPU, with one stream.
#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/cuda/device.h"
#include "kernels/cuda/gpu/address_space.h"
#include "kernels/cuda/gpu/calls.h"
#include "kernels/cuda/gpu/cublas.h"
#include "kernels/cuda/gpu/entrances.h"
#include "kernels/cuda/gpu/nccl.h"

namespace lockstep::cuda {
namespace {

int ChooseGpu(int64_t number) {
  int count = 0;  // A failure leaves it unwritten.
  const cudaError_t status = cudaGetDeviceCount(&count);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0)
    Refuse("DSV41_BACKEND is cuda, but this machine has no NVIDIA driver; cuda-sim needs none");
  if (status != cudaSuccess || count == 0)
    Refuse("DSV41_BACKEND is cuda, but no GPU can be used: {}",
           cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
  return static_cast<int>(number % count);
}

class Gpu final : public Device {
 public:
  Gpu(int64_t number, double patience_seconds)
      : number_(ChooseGpu(number)), patience_seconds_(patience_seconds) {
    Enter();
    const int major = Attribute(cudaDevAttrComputeCapabilityMajor);
    if (major < 8)
      Refuse("GPU {} has compute capability {}, and the kernels need 8 or more", number_, major);
    multiprocessors_ = Attribute(cudaDevAttrMultiProcessorCount);
    // The legacy stream cannot be captured.
    cudaStream_t stream = nullptr;
    Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    stream_.reset(stream);
    for (Owned<cudaEvent_t>* const owner : {&began_, &ended_}) {
      cudaEvent_t event = nullptr;
      Check(cudaEventCreate(&event), "cudaEventCreate");
      owner->reset(event);
    }
    void* stage = nullptr;
    Check(cudaMallocHost(&stage, kStageBytes), "cudaMallocHost");
    stage_.reset(stage);
    space_.emplace(
        number_, [this] { Enter(); }, [this] { Drain(); });
  }

  int64_t multiprocessors() const override { return multiprocessors_; }
  DeviceUse Use() override { return {space_->bytes(), space_->peak_bytes(), busy_seconds_}; }
  std::optional<int64_t> FreeBytes() const override {
    Enter();
    size_t free = 0;
    size_t total = 0;
    Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<int64_t>(free);
  }

  // The clocks are in kHz, and memory moves its bus's bits twice in a cycle. A multiprocessor has
  // 64 lanes for integers, and for floats 64 on an A100 and 128 on later GPUs.
  std::optional<DeviceLimits> Limits() const override {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, number_), "cudaGetDeviceProperties");
    const double cycles = 1e3 * Attribute(cudaDevAttrClockRate) * multiprocessors_;
    return DeviceLimits{properties.name, multiprocessors_,
                        2e3 * Attribute(cudaDevAttrMemoryClockRate) *
                            Attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
                        cycles * (properties.major == 8 && properties.minor == 0 ? 64 : 128),
                        cycles * 64 * 4};
  }

  std::unique_ptr<Memory> Reserve(int64_t bytes) override { return space_->Reserve(bytes); }

  // A mapping takes 2 MiB or more, and a model has tens of thousands of tensors.
  const uint8_t* Share(Bytes host) override {
    constexpr int64_t kSlabBytes = int64_t{4} << 30;
    constexpr int64_t kStepBytes = int64_t{32} << 20;
    const int64_t size = std::ssize(host);
    if (slabs_.empty() || slab_used_ + size > kSlabBytes) {
      slabs_.push_back(Reserve(std::max(kSlabBytes, RoundUp(size, kStepBytes))));
      slab_used_ = 0;
    }
    slabs_.back()->Commit(RoundUp(slab_used_ + size, kStepBytes));
    uint8_t* const at = slabs_.back()->data() + slab_used_;
    slab_used_ += RoundUp(size, 256);
    Upload(host, at);
    return at;
  }

  // Through pinned memory of its own, since nothing says when an asynchronous copy is done with
  // other memory.
  void Upload(Bytes host, void* to) override {
    Enter();
    for (size_t done = 0; done < host.size();) {
      if (staged_ == kStageBytes) Wait();
      const size_t count = std::min(host.size() - done, kStageBytes - staged_);
      uint8_t* const stage = static_cast<uint8_t*>(stage_.get()) + staged_;
      std::copy_n(&host[done], count, stage);
      Check(cudaMemcpyAsync(static_cast<uint8_t*>(to) + done, stage, count, cudaMemcpyHostToDevice,
                            stream_.get()),
            "cudaMemcpyAsync");
      staged_ += count;
      done += count;
    }
  }

  void Download(const void* from, std::span<uint8_t> host) override {
    Enter();
    const bool timed = std::exchange(busy_, false);
    if (timed) Check(cudaEventRecord(ended_.get(), stream_.get()), "cudaEventRecord");
    // The copy may wait for the stream, and must not do so for a rank that has gone.
    if (link_ != nullptr) link_->Wait();
    if (!host.empty())
      Check(cudaMemcpyAsync(host.data(), from, host.size(), cudaMemcpyDeviceToHost, stream_.get()),
            "cudaMemcpyAsync");
    Wait();
    float milliseconds = 0;
    if (timed)
      Check(cudaEventElapsedTime(&milliseconds, began_.get(), ended_.get()),
            "cudaEventElapsedTime");
    busy_seconds_ += milliseconds / 1e3;
  }

  void Run(const Launch& launch) override {
    BeginWork();
    Check(Enqueue(launch), "cudaLaunchKernel");
  }

  void Run(const Gemm& gemm) override {
    BeginWork();
    if (!cublas_) cublas_ = OpenCublas(stream_.get());
    cublas_(gemm);
  }

  // Only launches lie between its beginning and its end, and it is ended whatever they return.
  std::unique_ptr<Graph> Capture(std::span<const Launch> launches) override {
    Enter();
    Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
    cudaError_t launched = cudaSuccess;
    for (size_t i = 0; i < launches.size() && launched == cudaSuccess; ++i)
      launched = Enqueue(launches[i]);
    cudaGraph_t graph = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream_.get(), &graph);
    const Owned<cudaGraph_t> owner(graph, cudaGraphDestroy);
    Check(launched, "cudaLaunchKernel");
    Check(ended, "cudaStreamEndCapture");
    cudaGraphExec_t ready = nullptr;
    Check(cudaGraphInstantiate(&ready, graph, 0), "cudaGraphInstantiate");
    return std::make_unique<Instance>(*this, ready);
  }

  std::string LinkEnd() override {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, number_), "cudaGetDeviceProperties");
    return HasNccl() ? std::string(properties.uuid.bytes, sizeof(properties.uuid.bytes)) : "";
  }

  std::string NewLinkName() override { return NewNcclName(); }

  std::unique_ptr<Link> Join(const std::string& name, int rank, int ranks) override {
    auto link = JoinNccl(
        name, rank, ranks,
        {stream_.get(), patience_seconds_, [this] { Enter(); }, [this] { link_ = nullptr; }});
    link_ = link.get();
    return link;
  }

 private:
  static constexpr size_t kStageBytes = size_t{16} << 20;

  class Instance final : public Graph {
   public:
    Instance(Gpu& gpu, cudaGraphExec_t ready) : gpu_(gpu), ready_(ready, cudaGraphExecDestroy) {}
    ~Instance() override { gpu_.Drain(); }

    void Launch() override {
      gpu_.BeginWork();
      Check(cudaGraphLaunch(ready_.get(), gpu_.stream_.get()), "cudaGraphLaunch");
    }

   private:
    Gpu& gpu_;
    Owned<cudaGraphExec_t> ready_;
  };

  // The current device belongs to a thread, and any thread may come.
  void Enter() const { Check(cudaSetDevice(number_), "cudaSetDevice"); }

  void Wait() {
    if (link_ != nullptr) link_->Wait();
    Check(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize");
    staged_ = 0;
  }

  // For destructors. An error stays with the stream, for the next call to find.
  void Drain() const {
    cudaSetDevice(number_);
    cudaStreamSynchronize(stream_.get());
  }

  int Attribute(cudaDeviceAttr attribute) const {
    int value = 0;
    Check(cudaDeviceGetAttribute(&value, attribute, number_), "cudaDeviceGetAttribute");
    return value;
  }

  void BeginWork() {
    Enter();
    if (!std::exchange(busy_, true))
      Check(cudaEventRecord(began_.get(), stream_.get()), "cudaEventRecord");
  }

  // The argument is copied at once, also into a graph.
  cudaError_t Enqueue(const Launch& launch) const {
    void* argument = std::visit(
        [](const auto& args) { return const_cast<void*>(static_cast<const void*>(&args)); },
        launch.kernel);
    return cudaLaunchKernel(EntranceOf(launch.kernel), dim3(static_cast<uint32_t>(launch.blocks)),
                            dim3(launch.threads), &argument, 0, stream_.get());
  }

  int number_;
  double patience_seconds_;
  int multiprocessors_ = 0;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  Owned<cudaEvent_t> began_{nullptr, cudaEventDestroy};
  Owned<cudaEvent_t> ended_{nullptr, cudaEventDestroy};
  Owned<void*> stage_{nullptr, cudaFreeHost};
  size_t staged_ = 0;
  bool busy_ = false;
  double busy_seconds_ = 0;
  std::optional<AddressSpace> space_;
  std::vector<std::unique_ptr<Memory>> slabs_;
  int64_t slab_used_ = 0;
  std::function<void(const Gemm&)> cublas_;
  NcclLink* link_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> OpenGpu(int64_t number, int64_t patience_seconds) {
  return std::make_unique<Gpu>(number, static_cast<double>(patience_seconds));
}

}  // namespace lockstep::cuda
