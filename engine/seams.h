// Where the engine's parts can be wrapped from outside, to watch them or to plant a fault.
#ifndef LOCKSTEP_ENGINE_SEAMS_H_
#define LOCKSTEP_ENGINE_SEAMS_H_

#include <functional>
#include <memory>

#include "engine/plan.h"
#include "kernels/backend.h"

namespace lockstep {

struct Seams {
  Planner planner = PlanBlock;
  // Is given the back end that the knobs choose, and returns the one to use.
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> backend = std::identity();
};

// Passes everything on. A wrapper overrides what it cares about.
class BackendWrapper : public Backend {
 public:
  explicit BackendWrapper(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<Memory> Reserve(int64_t bytes) override { return inner_->Reserve(bytes); }
  const uint8_t* Share(Bytes host) override { return inner_->Share(host); }
  void Upload(Bytes host, void* to) override { inner_->Upload(host, to); }
  void Download(const void* from, std::span<uint8_t> host) override {
    inner_->Download(from, host);
  }
  void Run(const op::Op& operation) override { inner_->Run(operation); }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SEAMS_H_
