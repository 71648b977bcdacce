// All that differs between a GPU and the simulator.
#ifndef LOCKSTEP_KERNELS_CUDA_DEVICE_H_
#define LOCKSTEP_KERNELS_CUDA_DEVICE_H_

#include <memory>
#include <span>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/launch.h"

namespace lockstep::cuda {

// y = x . weights' in float32, from bfloat16, in whatever order.
struct Gemm {
  Rows<const uint16_t> weights;
  Rows<const uint16_t> x;
  op::Out y;
};

// One stream of work. Whatever it gives out must end before it does. Errors are InputErrors.
class Device {
 public:
  virtual ~Device() = default;

  virtual int64_t multiprocessors() const = 0;
  virtual DeviceUse Use() = 0;
  // The simulator has no limits, and free bytes only if it was given a size.
  virtual std::optional<DeviceLimits> Limits() const = 0;
  virtual std::optional<int64_t> FreeBytes() const = 0;

  virtual std::unique_ptr<Memory> Reserve(int64_t bytes) = 0;
  // A copy, aligned to 256 bytes, that lasts as long as the device.
  virtual const uint8_t* Share(Bytes host) = 0;
  virtual void Upload(Bytes host, void* to) = 0;
  virtual void Download(const void* from, std::span<uint8_t> host) = 0;

  virtual void Run(const Launch& launch) = 0;
  virtual void Run(const Gemm& gemm) = 0;
  // Runs nothing. The graph has its own copy of the arguments.
  virtual std::unique_ptr<Graph> Capture(std::span<const Launch> launches) = 0;

  virtual std::string LinkEnd() = 0;
  virtual std::string NewLinkName() = 0;
  virtual std::unique_ptr<Link> Join(const std::string& name, int rank, int ranks) = 0;
};

// Of the GPUs that CUDA shows, the one at `number` modulo their count. The patience is with other
// ranks.
std::unique_ptr<Device> OpenGpu(int64_t number, int64_t patience_seconds);
// `reversed` runs blocks and threads from the last to the first. All simulators of a process
// share `memory_bytes`, as they would one GPU.
std::unique_ptr<Device> OpenSimulator(bool reversed, int64_t patience_seconds,
                                      std::optional<int64_t> memory_bytes = std::nullopt);

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_KERNELS_CUDA_DEVICE_H_
