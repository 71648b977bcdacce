// A back end owns the buffers and runs the operations. To watch or disturb a pass, wrap one.
#ifndef LOCKSTEP_KERNELS_BACKEND_H_
#define LOCKSTEP_KERNELS_BACKEND_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/device_limits.h"
#include "base/files.h"
#include "kernels/device_use.h"
#include "kernels/ops.h"

namespace lockstep {

// A range of addresses that never moves. Only its committed start may be touched.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual uint8_t* data() const = 0;
  // Makes at least the first `bytes` usable, and keeps what they hold. New bytes hold anything.
  // Throws an InputError, and changes nothing, if memory has run out.
  virtual void Commit(int64_t bytes) = 0;
};

// A pass with its arguments frozen. It must end before the memory that it uses.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void Launch() = 0;
};

// Carries bytes between the devices of several processes, in order with their other work. Rank 0
// talks to each other rank, and every Send() is met by a Receive() of as many bytes.
class Link {
 public:
  virtual ~Link() = default;
  virtual void Send(const void* from, int64_t bytes, int rank) = 0;
  virtual void Receive(void* to, int64_t bytes, int rank) = 0;
};

// Used by one thread at a time. Calls take effect in order, but only Download(), even of no
// bytes, and the end of a Memory wait for them.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Memory> Reserve(int64_t bytes) = 0;
  // Where operations can read these constant bytes, which outlive the back end.
  virtual const uint8_t* Share(Bytes host) = 0;

  // Is done with `host` when it returns.
  virtual void Upload(Bytes host, void* to) = 0;
  virtual void Download(const void* from, std::span<uint8_t> host) = 0;
  virtual void Run(const op::Op& operation) = 0;

  // Records what `pass` runs, in place of running it. Null, without a call, if it cannot.
  virtual std::unique_ptr<Graph> Capture(const std::function<void()>& /*pass*/) { return nullptr; }

  // Only a back end with a device has these. All ranks join under a name that rank 0 has made.
  virtual std::optional<DeviceUse> Use() { return std::nullopt; }
  virtual std::optional<int64_t> FreeBytes() { return std::nullopt; }
  virtual std::optional<DeviceLimits> Limits() { return std::nullopt; }
  // Empty if it cannot be linked. No two ranks of a link may have the same.
  virtual std::string LinkEnd() { return ""; }
  virtual std::string NewLinkName() { return ""; }
  virtual std::unique_ptr<Link> Join(const std::string& /*name*/, int /*rank*/, int /*ranks*/) {
    return nullptr;
  }
};

// For Capture(): what `pass` adds to `list`, which holds a value only meanwhile.
template <typename T>
std::vector<T> Gathered(std::optional<std::vector<T>>& list, const std::function<void()>& pass) {
  list.emplace();
  try {
    pass();
  } catch (...) {
    list.reset();
    throw;
  }
  return std::exchange(list, std::nullopt).value();
}

// A graph for a back end that has none of its own: it runs the operations again.
class ReplayedOps final : public Graph {
 public:
  ReplayedOps(Backend& backend, std::vector<op::Op> operations)
      : backend_(backend), operations_(std::move(operations)) {}

  void Launch() override {
    for (const op::Op& operation : operations_) backend_.Run(operation);
  }

 private:
  Backend& backend_;
  std::vector<op::Op> operations_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_KERNELS_BACKEND_H_
