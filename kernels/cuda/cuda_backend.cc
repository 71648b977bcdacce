#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/tensor_products.h"

namespace lockstep {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<cuda::Device> device, bool tensor_cores)
      : device_(std::move(device)), scratch_(*device_), tensor_cores_(tensor_cores) {}

  std::unique_ptr<Memory> Reserve(int64_t bytes) override { return Now().Reserve(bytes); }
  const uint8_t* Share(Bytes host) override { return Now().Share(host); }
  void Upload(Bytes host, void* to) override { Now().Upload(host, to); }
  void Download(const void* from, std::span<uint8_t> host) override { Now().Download(from, host); }
  std::optional<DeviceUse> Use() override { return device_->Use(); }
  std::optional<int64_t> FreeBytes() override { return device_->FreeBytes(); }
  std::optional<DeviceLimits> Limits() override { return device_->Limits(); }
  std::string LinkEnd() override { return device_->LinkEnd(); }
  std::string NewLinkName() override { return device_->NewLinkName(); }
  std::unique_ptr<Link> Join(const std::string& name, int rank, int ranks) override {
    return device_->Join(name, rank, ranks);
  }

  void Run(const op::Op& operation) override {
    if (operations_) return operations_->push_back(operation);
    if (UsesCublas(operation)) return RunOnTensorCores(operation, Now(), scratch_);
    PlanLaunches(operation, device_->multiprocessors(), scratch_,
                 [this](const cuda::Launch& launch) {
                   LOCKSTEP_ASSERT(launch.blocks <= std::numeric_limits<int32_t>::max());
                   if (launch.blocks == 0) return;
                   captured_ ? captured_->push_back(launch) : device_->Run(launch);
                 });
  }

  // The launches are gathered first, so that nothing else can happen while a stream is captured.
  std::unique_ptr<Graph> Capture(const std::function<void()>& pass) override {
    std::vector<op::Op> operations = Gathered(operations_, pass);
    // The way through cuBLAS reads the experts' bounds back, which a graph cannot.
    if (std::ranges::any_of(operations, [&](const op::Op& o) { return UsesCublas(o); }))
      return std::make_unique<ReplayedOps>(*this, std::move(operations));
    return device_->Capture(Gathered(captured_, [&] {
      for (const op::Op& operation : operations) Run(operation);
    }));
  }

 private:
  bool UsesCublas(const op::Op& operation) const {
    return tensor_cores_ && cuda::SuitsTensorCores(operation);
  }

  // For what a graph cannot hold.
  cuda::Device& Now() const {
    LOCKSTEP_ASSERT(!captured_ && !operations_);
    return *device_;
  }

  std::unique_ptr<cuda::Device> device_;
  cuda::Scratch scratch_;
  bool tensor_cores_;
  std::optional<std::vector<op::Op>> operations_;
  std::optional<std::vector<cuda::Launch>> captured_;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(std::unique_ptr<cuda::Device> device, bool tensor_cores) {
  return std::make_unique<CudaBackend>(std::move(device), tensor_cores);
}

}  // namespace lockstep
