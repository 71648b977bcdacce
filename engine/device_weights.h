// A checkpoint's weights on a device. All engines of a process share one copy.
#ifndef LOCKSTEP_ENGINE_DEVICE_WEIGHTS_H_
#define LOCKSTEP_ENGINE_DEVICE_WEIGHTS_H_

#include <map>
#include <memory>
#include <mutex>

#include "engine/knobs.h"
#include "kernels/backend.h"
#include "model/checkpoint.h"

namespace lockstep {

// The bytes of weights that a rank with so many of the experts has on its device. Rank 0 has the
// whole draft head too, and all else but the engram tables.
int64_t WeightBytesOfRank(const Config& config, int64_t rank, int64_t experts);

// Each tensor is copied when an engine first needs it, and stays as long as this lives.
class DeviceWeights {
 public:
  // Null on the CPU, which reads the checkpoint where it lies.
  static std::shared_ptr<DeviceWeights> Of(std::shared_ptr<const Checkpoint> checkpoint,
                                           const Knobs& knobs);
  // The back end that the knobs choose, sharing those weights. If the device has too little memory
  // for them and `other_bytes`, it throws a ResourceError before anything is copied.
  static std::unique_ptr<Backend> BackendFor(std::shared_ptr<const Checkpoint> checkpoint,
                                             const Knobs& knobs, int64_t weight_bytes,
                                             int64_t other_bytes);

  DeviceWeights(std::shared_ptr<const Checkpoint> checkpoint, Knobs knobs)
      : checkpoint_(std::move(checkpoint)), knobs_(std::move(knobs)) {}

  const uint8_t* Share(Bytes host);
  int64_t bytes();

 private:
  std::shared_ptr<const Checkpoint> checkpoint_;
  Knobs knobs_;
  std::mutex mutex_;
  std::unique_ptr<Backend> holder_;
  std::map<std::pair<const uint8_t*, size_t>, const uint8_t*> copies_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_DEVICE_WEIGHTS_H_
