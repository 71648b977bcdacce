// Where the engine's parts can be wrapped from outside, to watch them or to plant a fault.
#ifndef LOCKSTEP_ENGINE_SEAMS_H_
#define LOCKSTEP_ENGINE_SEAMS_H_

#include <functional>
#include <memory>

#include "engine/plan.h"
#include "engine/store.h"
#include "kernels/backend.h"

namespace lockstep {

struct Seams {
  Planner planner = PlanBlock;
  // Is given the back end that the knobs choose, and returns the one to use.
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> backend = std::identity();
  // Likewise.
  std::function<std::unique_ptr<Store>(std::unique_ptr<Store>)> store = std::identity();
  // Is given the plans of each pass in their order, those of drafts too, and may change their
  // lists.
  std::function<void(std::span<BlockPlan>)> pass = [](std::span<BlockPlan> /*plans*/) {};
  std::function<void(LiveState&, int64_t count)> rollback = &LiveState::Rollback;
};

// Passes everything on, but captures no graph, so that it sees every operation. A wrapper overrides
// what it cares about.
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
  std::optional<DeviceUse> Use() override { return inner_->Use(); }
  std::optional<int64_t> FreeBytes() override { return inner_->FreeBytes(); }
  std::optional<DeviceLimits> Limits() override { return inner_->Limits(); }
  std::string LinkEnd() override { return inner_->LinkEnd(); }
  std::string NewLinkName() override { return inner_->NewLinkName(); }
  std::unique_ptr<Link> Join(const std::string& name, int rank, int ranks) override {
    return inner_->Join(name, rank, ranks);
  }

 protected:
  Backend& inner() const { return *inner_; }

 private:
  std::unique_ptr<Backend> inner_;
};

// Likewise.
class StoreWrapper : public Store {
 public:
  explicit StoreWrapper(std::unique_ptr<Store> inner) : inner_(std::move(inner)) {}

  int64_t Save(const Path& path, const SnapshotOwner& owner, const LiveState& state) override {
    return inner_->Save(path, owner, state);
  }
  void Restore(const Path& path, const SnapshotOwner& owner, LiveState& state) override {
    inner_->Restore(path, owner, state);
  }
  PrefixMatch Resume(const PrefixRequest& request, int64_t most, LiveState& state) override {
    return inner_->Resume(request, most, state);
  }
  void KeepAnchor(const PrefixRequest& request, const LiveState& state) override {
    inner_->KeepAnchor(request, state);
  }
  void KeepPrompt(const PrefixRequest& request, const LiveState& state) override {
    inner_->KeepPrompt(request, state);
  }

 private:
  std::unique_ptr<Store> inner_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SEAMS_H_
